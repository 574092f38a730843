"""What is stored on disk: the format's version, and where the files of runs and exports lie."""

import contextlib
import contextvars
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_attention.errors import InputError

VERSION = 3
"""Of `.keras` files, run directories and exports. A layer's config without one has version 1."""

RUN_MODEL = "model.keras"
EXPORT_WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
_EXPORT_DESCRIPTION = Path("assets.extra", "keras_attention.json")
_BEING_READ = contextvars.ContextVar[int | None]("format_version", default=None)


def require_readable(what: object, version: int) -> None:
    if version > VERSION:
        raise InputError(
            f"{what} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade keras-attention-layers."
        )


@contextlib.contextmanager
def reading(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives a config without its version, which constructors then get from `being_read`."""
    # Format 2 left both keys out for a subclass without `**kwargs`.
    unmarked = being_read() or (1 if "trainable" in config else 2)
    version = config.get("format_version", unmarked)
    require_readable(f"The layer {config.get('name')!r}", version)
    token = _BEING_READ.set(version)
    try:
        yield {key: value for key, value in config.items() if key != "format_version"}
    finally:
        _BEING_READ.reset(token)


def being_read() -> int | None:
    return _BEING_READ.get()


def mark_export(directory: Path) -> None:
    content = json.dumps({"format_version": VERSION})
    (directory / _EXPORT_DESCRIPTION).write_text(f"{content}\n", encoding="utf-8")


def require_readable_export(directory: Path) -> None:
    """A SavedModel from elsewhere has no mark, and passes."""
    path = directory / _EXPORT_DESCRIPTION
    try:
        version = int(json.loads(path.read_bytes())["format_version"])
    except FileNotFoundError:
        return
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Export the model again.") from None
    require_readable(directory, version)


def version_number(name: str) -> int | None:
    """As TF Serving reads a name in a base path: `007` is version 7, and `7.tmp` is none."""
    return int(name) if re.fullmatch("[0-9]+", name) and int(name) < 2**63 else None


def find_versions(base_path: Path) -> dict[int, Path]:
    """The numbered directories in `base_path`."""
    numbered = ((version_number(child.name), child) for child in sorted(base_path.iterdir()))
    return {number: child for number, child in numbered if number is not None and child.is_dir()}


def latest_version(base_path: Path) -> Path | None:
    versions = find_versions(base_path) if base_path.is_dir() else {}
    return versions[max(versions)] if versions else None
