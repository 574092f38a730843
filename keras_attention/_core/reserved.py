"""The token ids that a tokenizer reserves. A model has these start and end ids by default."""

PADDING = 0
UNKNOWN = 1
START = 2
END = 3
COUNT = 4

UNUSED_BIAS = -25.0
"""The output bias by which `train` rules out a piece that no target holds."""
