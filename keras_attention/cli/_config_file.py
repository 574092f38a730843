"""YAML files whose keys are a command's flags."""

import argparse
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from keras_attention.errors import InputError

_LARGEST = 1 << 20


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}")


def fill_in(
    arguments: argparse.Namespace,
    path: Path,
    add_arguments: Callable[[argparse.ArgumentParser], None],
) -> None:
    """Give each argument that is None the value that the file has for it."""
    parser = _Parser(str(path), add_help=False, allow_abbrev=False)
    add_arguments(parser)
    known = vars(parser.parse_args([])).keys() - {"config"}
    switches = {action.dest for action in parser._actions if action.nargs == 0}  # noqa: SLF001
    for key, value in _read(path).items():
        name = key.replace("-", "_")
        if name not in known:
            close = "".join(
                f" Did you mean {x!r}?" for x in difflib.get_close_matches(name, known, 1)
            )
            raise InputError(f"{path} has the unknown key {key!r}.{close}")
        parsed = _switch(path, key, value) if name in switches else _parse(parser, name, value)
        if getattr(arguments, name) is None:
            setattr(arguments, name, parsed)


def _switch(path: Path, key: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "yes", "no"):
        raise InputError(f"{path}: {key!r} must be true or false.")
    return value.lower() in ("true", "yes")


def _parse(parser: argparse.ArgumentParser, name: str, value: Any) -> Any:
    flag, words = "--" + name.replace("_", "-"), value if isinstance(value, list) else [value]
    if not all(isinstance(word, str) and word for word in words):
        parser.error(f"{name!r} must be a value, or a list of values")
    return getattr(parser.parse_args([flag, *words]), name)


def _read(path: Path) -> dict[str, Any]:
    import yaml

    with path.open("rb") as stream:
        content = stream.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise InputError(f"{path} is too large to be a config file.")
    try:
        # Values stay text, as on the command line: YAML would take Norwegian, `no`, for false.
        root = yaml.compose(content, yaml.BaseLoader)
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} must hold lines of the form `key: value`.")
        config = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    keys = [key.value.replace("-", "_") for key, _ in root.value]
    if repeated := [key for key in dict.fromkeys(keys) if keys.count(key) > 1]:
        raise InputError(f"{path} has the key {repeated[0]!r} twice.")
    return config
