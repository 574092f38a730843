"""From a user's file to rows of text: unpacking, decoding, one module a format, and the choice
of columns. Parsers that are slow to import are imported where they are used."""
