"""Marking the products of a loop's step whose one factor is the same at every step.

Differentiated naively, each step makes a gradient as large as that factor, a weight matrix or the
whole memory, and adds it to a sum. A loop that knows the products takes one gradient for all steps
afterwards. `strides` uses the same marks to widen matrices. Without a handler, they do nothing.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

Product = Callable[[Any, Any], Any]
Handler = Callable[[Product, Any, Any], Any]

_handler: contextvars.ContextVar[Handler | None] = contextvars.ContextVar("handler", default=None)


def hoistable(product: Product, varying: Any, constant: Any) -> Any:
    """`product(varying, constant)`, which must be linear in `constant`.

    Either `constant` is a weight matrix, or it has the batch on axis 0, and `varying` and the
    result have the batch and then an axis of independent queries.
    """
    handler = _handler.get()
    return product(varying, constant) if handler is None else handler(product, varying, constant)


def is_handled() -> bool:
    return _handler.get() is not None


@contextlib.contextmanager
def handled_by(handler: Handler | None) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
