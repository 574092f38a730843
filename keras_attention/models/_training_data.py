"""Looking at the batches that are given to `fit`, in whatever form, without using any up."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_attention._backend import runtime
from keras_attention._core.tensors import Nest
from keras_attention.errors import InputError

_SAMPLED_BATCHES = 32


@contextlib.contextmanager
def watched(x: Any, y: Any, names: Sequence[str], watch: Callable[..., None]) -> Iterator[Any]:
    """`x`, such that `watch(source, target, [labels])` sees a batch before the model does.

    Of a `PyDataset` or a `DataLoader` it sees only some batches. Anything that is not a batch
    of these inputs is left for Keras to refuse.
    """
    errors: list[InputError] = []

    def select(batch: Sequence[Nest]) -> list[Any]:
        inputs = batch[0]
        if isinstance(inputs, Mapping):
            inputs = [inputs.get(name) for name in names]
        if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
            return []
        arrays = [*inputs, *(labels for labels in batch[1:2] if hasattr(labels, "shape"))]
        return arrays if all(hasattr(array, "shape") for array in arrays) else []

    def note_errors(*arrays: np.ndarray) -> None:
        try:
            watch(*arrays)
        except InputError as error:
            errors.append(error)
            raise

    def look(batch: Any) -> Any:
        if isinstance(batch, list | tuple) and (arrays := select(batch)):
            note_errors(*map(_to_numpy, arrays))
        return batch

    if runtime.is_dataset(x):
        x = runtime.watch_dataset(x, select, note_errors)
    elif isinstance(x, Iterator):
        x = (look(batch) for batch in x)
    elif isinstance(x, keras.utils.PyDataset):
        count = x.num_batches or 1  # they may be sorted by length, so the sample is spread out
        for at in np.unique(np.linspace(0, count - 1, _SAMPLED_BATCHES).astype(int)):
            look(x[int(at)])
    elif hasattr(x, "batch_sampler"):  # PyTorch's DataLoader
        for batch in itertools.islice(x, _SAMPLED_BATCHES):
            look(batch)
    elif tree.is_nested(x):
        look((x, y))
    try:
        yield x
    except Exception:
        if errors:  # TensorFlow wraps what a dataset raises in an error of its own
            raise errors[0] from None
        raise


def _to_numpy(array: Any) -> np.ndarray:
    return ops.convert_to_numpy(array) if ops.is_tensor(array) else np.asarray(array)
