"""From a user's file to pairs. Parsers that are slow to import are imported where they are used."""
