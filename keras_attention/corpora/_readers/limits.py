"""The limits on what is read. Each is far above real use, and docs/corpora.md states it."""

LONGEST_TEXT = 100_000
OVERLONG = f"with a side longer than {LONGEST_TEXT:,} characters"
MOST_HELD = 10_000_000  # characters of a line, an XML unit or a whole document
TOO_MUCH = f"is past the limit of {MOST_HELD:,} characters."
MOST_LINES_IN_A_ROW = 100
MOST_COLUMNS = 1000
FREELY_UNPACKED = 32 << 20
USUAL_EXPANSION, LARGEST_EXPANSION = 20, 200
DEEPEST_PACKING = 3
DEEPEST_XML = 100
LARGEST_WORKBOOK = 2 << 30  # unpacked; its strings are held in memory
MOST_SHEET_ROWS = 1 << 20
SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 1_000_000
