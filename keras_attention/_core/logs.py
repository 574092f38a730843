"""Showing this package's log on standard error."""

import contextlib
import logging
from collections.abc import Iterator


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return label + super().format(record)


@contextlib.contextmanager
def shown() -> Iterator[None]:
    logger, handler = logging.getLogger("keras_attention"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
