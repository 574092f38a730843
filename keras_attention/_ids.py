"""The token ids that every model, search and tokenizer reserves."""

PADDING = 0
UNKNOWN = 1
START = 2
END = 3
RESERVED = 4
"""How many there are."""
