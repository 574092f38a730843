"""What the callers of a search need to know of it."""

import hashlib
import pickle
import random
from collections.abc import Hashable
from typing import Any

import keras
from keras import ops, tree

from keras_attention.errors import InputError
from keras_attention.search._strategies import Search

_SEEDS = 2**31


def check_search(search: Any) -> Search:
    if not isinstance(search, Search):
        raise InputError(
            "`search` must be a `search.Greedy()`, `search.Beam(…)`, `search.Sample(…)` or a "
            f"`search.Search` of your own. Received: {search!r}"
        )
    return search


def fixed_seed(search: Search) -> int | None:
    """None if each call needs a new one."""
    seed = getattr(search, "seed", None) if search.is_random else 0
    return None if seed is None else seed % _SEEDS


def draw_seed(search: Search) -> int:
    return random.randrange(_SEEDS) if (seed := fixed_seed(search)) is None else seed


def cache_key(search: Search) -> Hashable:
    """A compiled search takes its seed as an input, so a new seed is no new search."""
    settings = {key: x for key, x in vars(search).items() if key != "seed"}
    return type(search), *((path, _content(x)) for path, x in tree.flatten_with_path(settings))


def _content(value: Any) -> Hashable:
    """Equal only for equal settings. An array, or a mutable record, may have changed in place."""
    if ops.is_tensor(value) or isinstance(value, keras.Variable):
        value = ops.convert_to_numpy(value)
    if isinstance(value, Hashable):
        return type(value), value
    return hashlib.sha256(pickle.dumps(value)).digest()
