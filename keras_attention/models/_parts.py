"""The parts that the ready-made models have in common."""

from typing import Any

import keras

from keras_attention import scores, windows
from keras_attention._core import checks, names, reserved
from keras_attention.errors import InputError
from keras_attention.layers import Attention
from keras_attention.models._start import EMBEDDING_SCALE


def embeddings(
    source_vocab_size: int, target_vocab_size: int, width: int, share: bool, scale: bool
) -> dict[str, Any]:
    """The embedding arguments of `Seq2Seq`."""
    sizes = {"source": source_vocab_size, "target": target_vocab_size}
    for side, size in sizes.items():
        checks.whole_number(f"{side}_vocab_size", size, reserved.COUNT)
    checks.whole_number("embedding_dim", width)
    if share and source_vocab_size != target_vocab_size:
        raise InputError(f"`share_embeddings` needs equal vocabulary sizes. Received: {sizes}")

    def embedding(side: str, name: str) -> keras.layers.Embedding:
        # Once scaled, the entries have variance 1; as an output matrix, so have the logits.
        stddev = width**-0.5 * (1 if scale else EMBEDDING_SCALE)
        initializer = keras.initializers.RandomNormal(stddev=stddev)
        return keras.layers.Embedding(sizes[side], width, initializer, name=name)

    target = embedding("target", "embedding" if share else "target_embedding")
    source = target if share else embedding("source", "source_embedding")
    return {"source_embedding": source, "target_embedding": target, "scale_embeddings": scale}


def resolve_window(window: str | windows.Window, radius: int | None) -> str | windows.Window:
    """`window`, with `radius` applied to a local one that was given by name."""
    if radius is None:
        return window
    if window not in names.LOCAL_WINDOWS:
        raise InputError(
            f'`radius` goes with window="local_m", "local_p" or "relative". '
            f"Received: window={window!r}"
        )
    return getattr(windows, names.WINDOWS[window])(radius=radius, name="window")


def attention(
    score: str | scores.Score,
    window: str | windows.Window,
    radius: int | None,
    num_heads: int | None,
) -> Attention:
    return Attention(score, resolve_window(window, radius), num_heads, name="attention")
