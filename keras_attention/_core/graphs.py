"""Looking into a Keras model: the call that made a symbolic tensor, and a layer's sublayers."""

import collections
import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import tree

from keras_attention._core.sublayers import Dense
from keras_attention._core.tensors import Nest, Tensor


class Call(NamedTuple):
    """One use of a layer, or of a function of `keras.ops`, in a functional model."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Tensor]
    position: int
    """Of the tensor that was asked about, among `outputs`."""

    @property
    def tensors(self) -> list[Tensor]:
        return [x for x in tree.flatten((self.args, self.kwargs)) if is_symbolic(x)]

    def run(self) -> Nest:
        return self.operation(*self.args, **self.kwargs)

    def with_tensors(self, replace: Callable[[Tensor], Tensor]) -> "Call":
        def visit(x: Any) -> Any:
            return replace(x) if is_symbolic(x) else x

        args, kwargs = tree.map_structure(visit, (self.args, self.kwargs))
        return self._replace(args=args, kwargs=kwargs)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def origin(tensor: Tensor) -> tuple[Call | None, Tensor | None]:
    """The call that made `tensor`, None for an input; and the mask that Keras attached to it.

    Keras has no public way to ask either, so this is the one function that reads its private names.
    """
    mask = getattr(tensor, "_keras_mask", None)
    operation, number, position = getattr(tensor, "_keras_history", (None, 0, 0))
    if operation is None or isinstance(operation, keras.layers.InputLayer):
        return None, mask
    node = operation._inbound_nodes[number]  # noqa: SLF001
    arguments = node.arguments
    return Call(operation, arguments.args, arguments.kwargs, node.outputs, position), mask


def is_graph(layer: Any) -> bool:
    """Whether it is a functional or built `Sequential` model that does only what its graph says."""
    if not isinstance(layer, keras.Model) or not getattr(layer, "outputs", None):
        return False
    return type(layer).call.__module__.partition(".")[0] == "keras"


def replay(model: keras.Model, inputs: list[Tensor], run: Callable[[Call], Nest]) -> list[Tensor]:
    """The outputs of a graph on other symbolic inputs, with `run` making each of its calls."""
    made = {id(x): new for x, new in zip(model.inputs, inputs, strict=True)}
    calls, order, waiting = {}, graphlib.TopologicalSorter[int](), list(model.outputs)
    while waiting:
        tensor = waiting.pop()
        if id(tensor) not in made and id(tensor) not in calls and (call := origin(tensor)[0]):
            calls[id(tensor)] = call
            order.add(id(tensor), *map(id, call.tensors))
            waiting.extend(call.tensors)
    for key in order.static_order():
        if key not in made:
            outputs = run(calls[key].with_tensors(lambda x: made[id(x)]))
            made.update(zip(map(id, calls[key].outputs), tree.flatten(outputs), strict=True))
    return [made[id(x)] for x in model.outputs]


def layer_paths(model: keras.Layer) -> dict[keras.Layer, str]:
    """`model` and every layer under it, each with its shortest path."""
    paths, waiting = {model: ""}, collections.deque([model])
    while waiting:
        parent = waiting.popleft()
        # Keras has no public list of a plain layer's sublayers.
        for layer in _layers_in(list(vars(parent).values())):
            if layer not in paths:
                paths[layer] = f"{paths[parent]}/{layer.name}".removeprefix("/")
                waiting.append(layer)
    return paths


def gains(model: keras.Layer, variables: Sequence[keras.Variable]) -> list[float]:
    """For each of a model's variables, the factor that makes it what a file holds: see `Dense`."""
    found = {id(x.kernel): x.gain for x in layer_paths(model) if isinstance(x, Dense)}
    return [found.get(id(variable), 1.0) for variable in variables]


def _layers_in(value: Any) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _layers_in(item)
