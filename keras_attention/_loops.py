"""Loops over tensors: the only code that depends on the Keras backend.

On TensorFlow, `keras.ops.scan` needs outputs shaped like its state and has no gradient under XLA,
and `keras.ops.while_loop` does not let shapes change.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_attention._tensors import Nest, Shape, Tensor, with_a_step

_ON_TENSORFLOW = keras.config.backend() == "tensorflow"
if _ON_TENSORFLOW:
    import tensorflow as tf

    from keras_attention import _strides, _tensorflow_scan

RESHAPING_IS_CHEAP = keras.config.backend() != "jax"
"""JAX compiles every operation again for each new shape."""

ScanStep = Callable[[Tensor, Nest, Nest], tuple[Nest, Nest]]


def scan(
    step: ScanStep, state: Nest, sequences: Nest, output_dtypes: Nest, training: bool = False
) -> Nest:
    """Run `step(index, state, slices) -> (state, outputs)` along axis 1, and stack the outputs.

    Differentiable on every backend. `step` must draw no random numbers, and `output_dtypes` has
    the structure of its outputs. `training` changes no result: it says that a gradient is likely.
    """
    first = tree.flatten(sequences)[0]
    # A loop cannot stack no outputs.
    sequences = tree.map_structure(lambda x: _swap_batch_and_time(with_a_step(x)), sequences)
    if _ON_TENSORFLOW:
        outputs = _scan_on_tensorflow(step, state, sequences, output_dtypes, training)
    else:
        indices = ops.arange(tree.flatten(sequences)[0].shape[0], dtype="int32")
        _, outputs = ops.scan(
            lambda carried, item: step(item[0], carried, item[1]), state, (indices, sequences)
        )
    if not first.shape[1]:
        outputs = tree.map_structure(lambda x: x[: ops.shape(first)[1]], outputs)
    return tree.map_structure(_swap_batch_and_time, outputs)


def scan_recomputing(step: ScanStep, state: Nest, sequences: Nest, output_dtypes: Nest) -> Nest:
    """`scan`, with a gradient that runs each step again instead of storing what it computed."""
    if not _ON_TENSORFLOW:
        return scan(keras.remat(step), state, sequences, output_dtypes)
    run = functools.partial(scan, step, state, sequences, output_dtypes, training=True)
    return run() if tf.inside_function() else tf.function(run, autograph=False)()


def while_loop(
    condition: Callable[[Nest], Tensor], body: Callable[[Nest], Nest], state: Nest
) -> Nest:
    """Replace `state` by `body(state)` while `condition(state)` holds. Not differentiable.

    Every size may change from one pass to the next, except the last of a matrix or higher tensor.
    """
    if not _ON_TENSORFLOW:
        while condition(state):
            state = body(state)
        return state

    def invariant(tensor: Tensor) -> Any:
        kept = tuple(tensor.shape)[1:][-1:]
        return tf.TensorShape([None] * (len(tensor.shape) - len(kept)) + list(kept))

    def unflatten(flat: tuple[Tensor, ...]) -> Nest:
        return tree.pack_sequence_as(state, flat)

    first = [tf.convert_to_tensor(tensor) for tensor in tree.flatten(state)]
    shapes = [invariant(tensor) for tensor in first]
    with _strides.widening_once():
        last = tf.while_loop(
            lambda *flat: condition(unflatten(flat)),
            lambda *flat: list(
                map(_tensorflow_scan.with_shape, tree.flatten(body(unflatten(flat))), shapes)
            ),
            first,
            shape_invariants=shapes,
        )
    return unflatten(last)


def take_rows(nest: Nest, chosen: Tensor) -> Nest:
    """`tensor[chosen]` for each tensor, without the operations that allow negative indices."""
    take = tf.gather if _ON_TENSORFLOW else ops.take
    return tree.map_structure(lambda tensor: take(tensor, chosen, axis=0), nest)


def seeded_uniform(shape: Shape, seed: Tensor) -> Tensor:
    """Float32 in [0, 1) for a `while_loop` body, fixed by two int32: Keras takes no tensor seed."""
    if _ON_TENSORFLOW:
        return tf.random.stateless_uniform(shape, seed)
    if keras.config.backend() == "jax":
        import jax

        return jax.random.uniform(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), shape)
    generator = np.random.default_rng(ops.convert_to_numpy(seed))
    return ops.convert_to_tensor(generator.random(shape, np.float32))


def fused(function: Callable[[Nest], Nest]) -> Callable[[Nest], Nest]:
    """A loop's body, compiled whole on JAX, which would otherwise compile each operation alone.

    A body that changes its state's shapes, as a growing cache does, is compiled only once.
    """
    if RESHAPING_IS_CHEAP:
        return function
    import jax

    current: Callable[[Nest], Nest] = jax.jit(function)

    def call(state: Nest) -> Nest:
        nonlocal current
        result = current(state)
        if [x.shape for x in tree.flatten(result)] != [x.shape for x in tree.flatten(state)]:
            current = function
        return result

    return call


class Compiled:
    """Keeps functions compiled for any batch size and length, where the backend can do that.

    A plain object, so that saving or exporting a model that holds one passes over it.
    """

    def __init__(self) -> None:
        self._functions: dict[Hashable, Callable[..., Nest]] = {}

    def run(self, key: Hashable, function: Callable[..., Nest], *arguments: Tensor) -> Nest:
        """Call `function`, or what was compiled earlier under `key`, without gradients."""
        if not _ON_TENSORFLOW:
            return _without_gradients(function, arguments)
        if key not in self._functions:
            signature = [
                tf.TensorSpec([None] * min(len(x.shape), 2) + list(x.shape[2:]), x.dtype)
                for x in arguments
            ]
            self._functions[key] = tf.function(function, signature, autograph=False)
        return self._functions[key](*arguments)


def _without_gradients(function: Callable[..., Nest], arguments: tuple[Tensor, ...]) -> Nest:
    if keras.config.backend() != "torch":
        return function(*arguments)
    import torch

    with torch.no_grad():
        return function(*arguments)


def _swap_batch_and_time(tensor: Tensor) -> Tensor:
    return ops.transpose(tensor, (1, 0, *range(2, len(tensor.shape))))


def _scan_on_tensorflow(
    step: ScanStep, state: Nest, sequences: Nest, output_dtypes: Nest, training: bool
) -> Nest:
    def flat_step(index: Tensor, carried: list[Tensor], slices: list[Tensor]) -> Nest:
        nests = map(tree.pack_sequence_as, (state, sequences), (carried, slices))
        return tuple(map(tree.flatten, step(index, *nests)))

    traced = training and tf.inside_function()
    run = _tensorflow_scan.scan_for_training if traced else _tensorflow_scan.scan
    outputs = run(flat_step, *map(tree.flatten, (state, sequences, output_dtypes)))
    return tree.pack_sequence_as(output_dtypes, outputs)
