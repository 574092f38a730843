"""The checklist, on every score with every window, the presets, the encoder and each cell."""

from functools import partial

from keras_attention import layers, windows
from tests.support import mechanisms
from tests.support.checklist import Argument, Case, checklist

WEIGHTS = {"return_attention_scores": True}
MEMORY = Argument(("source", 4), "memory_mask")
KEY = Argument(("source", 5), "memory_mask")


def attention(name, make, width=3, **settings):
    arguments = {"query": Argument(("target", width), "query_mask"), "memory": MEMORY}
    return Case(name, make, arguments, WEIGHTS, **settings)


def decoder(name, cell, options=WEIGHTS, **settings):
    arguments = {"inputs": Argument(("target", 3), "inputs_mask"), "memory": MEMORY}
    return Case(name, lambda: layers.Decoder(cell()), arguments, options, **settings)


# A Latin square: each check meets every score and every window. `test_equations` has every pair.
PAIRS = [
    attention(
        f"{score}-{window}",
        partial(mechanisms.attention, score, window),
        width=4 if "dot" in score else 3,
        exact_gradients=window != "hard",
        turn=row + column,
        pairwise=True,
    )
    for row, score in enumerate(mechanisms.SCORES)
    for column, window in enumerate(mechanisms.WINDOWS)
]

PRESETS = {
    "additive": lambda: layers.AdditiveAttention(5, dropout=0.2),
    "multiplicative": lambda: layers.MultiplicativeAttention("dot"),
    "local_m": lambda: layers.LocalMAttention(2, "additive"),
    "local_p": lambda: layers.LocalPAttention(2, "general", 5, True),
}

TestLayers = checklist(
    *PAIRS,
    *(
        attention(f"{name}_preset", make, 4, turn=turn, pairwise=True)
        for turn, (name, make) in enumerate(PRESETS.items())
    ),
    attention("heads", lambda: layers.LocalPAttention(1, num_heads=2, dropout=0.2), turn=4),
    Case(
        "keyed",
        lambda: layers.Attention(window=windows.Relative(1), num_heads=2),
        {"query": Argument(("target", 3), "query_mask"), "memory": MEMORY, "key": KEY},
        WEIGHTS,
        turn=1,
    ),
    Case(
        "one_query",
        layers.Attention,
        {"query": Argument((3,)), "memory": MEMORY},
        WEIGHTS,
        turn=2,
    ),
    Case(
        "encoder",
        lambda: layers.RecurrentEncoder(4, "gru", dropout=0.2),
        {"inputs": Argument(("source", 3), "mask")},
    ),
    decoder("cho", lambda: layers.ChoCell(3, "simple", 2, dropout=0.2), {}, turn=0),
    decoder(
        "bahdanau",
        lambda: layers.BahdanauCell(3, layers.Attention("coverage", "monotonic"), dropout=0.2),
        turn=1,
    ),
    decoder(
        "luong",
        lambda: layers.LuongCell(
            3, layers.LocalPAttention(1, num_heads=2, dropout=0.2), dropout=0.2
        ),
    ),
)
