"""The scores and windows that can be chosen by name, each with the name of its class."""

SCORES = {
    "dot": "Dot",
    "scaled_dot": "ScaledDot",
    "general": "General",
    "additive": "Additive",
    "concat": "Additive",
    "location": "Location",
    "coverage": "Coverage",
    "location_aware": "LocationAware",
}
WINDOWS = {
    "global": "Global",
    "local_m": "LocalM",
    "local_p": "LocalP",
    "relative": "Relative",
    "sparse": "Sparse",
    "hard": "Hard",
    "monotonic": "Monotonic",
}
LOCAL_WINDOWS = ("local_m", "local_p", "relative")
