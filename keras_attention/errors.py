"""The errors that a user can put right."""

__all__ = ["InputError", "KerasAttentionError", "TruncationWarning"]


class KerasAttentionError(Exception):
    """Base of the errors whose message alone says what went wrong.

    The command line prints these without a traceback.
    """


class InputError(KerasAttentionError, ValueError):
    """An argument, a setting or the content of a file cannot be used."""


class TruncationWarning(UserWarning):
    """A text was longer than the model's limit, and only its start was used."""
