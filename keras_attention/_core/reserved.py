"""The token ids that a tokenizer reserves. A model has these start and end ids by default."""

PADDING = 0
UNKNOWN = 1
START = 2
END = 3
COUNT = 4
