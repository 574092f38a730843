"""Reading sentence pairs from a user's files. Private: `train` and the commands use it."""
