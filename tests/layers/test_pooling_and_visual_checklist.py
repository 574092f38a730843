"""The checklist on pooling and the visual layers. Together they share its fresh processes."""

from keras_attention import layers
from tests.support.checklist import Argument, Case, checklist

SEQUENCE = {"inputs": Argument(("time", 4), "mask")}
WEIGHTS = {"return_attention_scores": True}
STATE = {"state": Argument((4,))}
LOCATIONS = {"locations": Argument((2,))}

TestLayers = checklist(
    Case("pooling", layers.AttentionPooling, SEQUENCE, WEIGHTS),
    Case(
        "pooling_heads",
        lambda: layers.AttentionPooling("general", units=3, num_heads=2, dropout=0.2),
        SEQUENCE,
        WEIGHTS,
        turn=0,
    ),
    Case(
        "sensor",
        lambda: layers.GlimpseSensor(3, 2),
        {"images": Argument(("height", "width", 2)), **LOCATIONS},
    ),
    Case(
        "glimpse",
        lambda: layers.GlimpseNetwork(5, 6),
        {"patches": Argument((2, 3, 3, 1)), **LOCATIONS},
        turn=1,
    ),
    Case("core", lambda: layers.CoreNetwork(4), {"glimpse": Argument((3,)), **STATE}, turn=2),
    Case(
        "location",
        lambda: layers.LocationNetwork(0.3),
        STATE,
        exact_gradients=False,
        turn=3,
        always_float32=True,
    ),
    Case("baseline", layers.BaselineNetwork, STATE, turn=4),
    reloads_on=["jax"],
)
