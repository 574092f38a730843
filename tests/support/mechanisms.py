"""Every score and window, set up so that tiny inputs reach their edge cases."""

from keras_attention import layers, scores, windows

SCORES = ("dot", "scaled_dot", "general", "additive", "location", "coverage", "location_aware")
WINDOWS = ("global", "local_m", "local_p", "hard", "monotonic", "relative", "sparse")


def attention(score, window, max_length=5, **options):
    """Local windows have radius 1, so they gather from sources of more than 12 steps."""
    score = scores.Location(max_length) if score == "location" else score
    score = scores.LocationAware(filters=2, kernel_size=5) if score == "location_aware" else score
    window = {
        "local_m": lambda: windows.LocalM(1),
        "local_p": lambda: windows.LocalP(1),
        "relative": lambda: windows.Relative(1),
        "monotonic": lambda: windows.Monotonic(noise=0),
    }.get(window, lambda: window)()
    return layers.Attention(score, window, **options)
