"""Corpus readers and the tokenizer. Private: reach them through `Translator` and the commands."""
