"""Vocabularies, spellings and a translator's replies, with no framework. Private."""
