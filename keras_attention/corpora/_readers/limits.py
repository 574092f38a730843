"""The limits on what is read. Each is far above real use, and docs/corpora.md states it."""

LONGEST_TEXT = 100_000
"""Characters on one side of a pair. A longer pair is skipped and counted."""

OVERLONG = f"with a side longer than {LONGEST_TEXT:,} characters"

LONGEST_LINE = 10_000_000
"""Characters held at once: a line, an XML tag, a unit. A file with more is refused."""

MOST_LINES_IN_A_ROW = 100
"""Lines that a quoted CSV row may span, before its quote is taken to be unclosed."""

MOST_COLUMNS = 1000
"""Columns or fields among which the pair is chosen."""

FREELY_UNPACKED = 32 << 20
LARGEST_EXPANSION = 200
"""Past `FREELY_UNPACKED` bytes, how many times its packed size a file may be. Text is 3 to 20."""

DEEPEST_PACKING = 3

LARGEST_WORKBOOK = 2 << 30
"""Unpacked bytes. A workbook's table of strings is held in memory."""

MOST_ENTITIES = 1000
LONGEST_ENTITY = 1000

SAMPLE_ROWS = 1000
SAMPLE_CHARACTERS = 1_000_000
"""How much of a file's start decides its separator, header and columns."""
