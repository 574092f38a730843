"""One face for every kind of MODEL argument: a run, a file, an export or a server."""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_attention import _formats
from keras_attention._utf8 import as_bytes
from keras_attention.cli._startup import load_tensorflow
from keras_attention.errors import InputError
from keras_attention.text._batching import Row, Texts, rows_in_order

if TYPE_CHECKING:
    from keras_attention.search import Beam
    from keras_attention.translation import Translator

DEFAULT_BEAM = 5
_SCHEME = "grpc://"
_SERVER_SECONDS = 600  # a batch of the longest texts is slow on a small machine

Predict = Callable[[str, Texts], Mapping[str, Any]]


class Model:
    """Answers the signatures of a translator's export."""

    def __init__(self, predict: Predict) -> None:
        self._predict = predict

    def ask(self, signature: str, **inputs: Sequence[str]) -> list[Row]:
        """One row for each text, in order, from batches of similar length."""
        return rows_in_order(functools.partial(self._predict, signature), inputs)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a run directory, a .keras file, an export, or grpc://HOST:PORT/NAME",
    )
    parser.add_argument(
        "--max-length",
        type=at_least_one,
        metavar="N",
        help="cut a text after this many tokens, with a warning (default: the model's, 1024)",
    )


def add_beam(parser: Any) -> None:
    text = f"the beam's width; 1 is greedy search (default: {DEFAULT_BEAM})"
    parser.add_argument("--beam", type=at_least_one, metavar="K", help=text)


def add_shortlist(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shortlist",
        action=argparse.BooleanOptionalAction,
        help="search only the pieces that each source suggests, which is faster (default: yes, if "
        "`train` found that it costs at most 0.1 BLEU)",
    )


def at_least_one(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def beam_search(beam: int | None, n_best: int) -> "Beam":
    """Loads TensorFlow. Without a width, the beam is wide enough for `n_best`."""
    if beam is not None and beam < n_best:
        raise InputError(f"--n-best {n_best} needs a --beam of at least {n_best}.")
    load_tensorflow()
    from keras_attention.search import Beam

    return Beam(beam or max(DEFAULT_BEAM, n_best), n_best=n_best)


@contextlib.contextmanager
def open_model(
    name: str,
    beam: int | None = None,
    n_best: int = 1,
    max_length: int | None = None,
    shortlist: bool | None = None,
) -> Iterator[Model]:
    path = Path(name)
    if name.startswith(_SCHEME):
        opened = _server(name)
    elif not path.exists():
        raise InputError(
            f"{name} does not exist. A model is a run directory, a .keras file, an export, or "
            f"{_SCHEME}HOST:PORT/NAME."
        )
    elif version := _export_version(path):
        opened = _export(version)
    else:
        yield Model(_translator(path, beam, n_best, max_length, shortlist))
        return
    if beam is not None or shortlist is not None:
        flag = "--beam" if beam else "--shortlist" if shortlist else "--no-shortlist"
        raise InputError(
            f"{flag} cannot apply to {name}: an export's search is fixed. Use the run directory, "
            f"or export again with {flag}."
        )
    if max_length is not None:
        raise InputError(
            f"--max-length cannot apply to {name}: an export's limit is fixed. Use the run "
            "directory."
        )
    with opened as predict:
        yield Model(predict)


def _export_version(path: Path) -> Path | None:
    if not path.is_dir() or (path / _formats.RUN_MODEL).exists():
        return None
    if (path / "saved_model.pb").exists():
        return path
    return _formats.latest_version(path)


def load_translator(path: Path, shortlist: bool | None) -> "Translator":
    load_tensorflow()
    from keras_attention.translation import Translator

    translator = Translator.load(path)
    if shortlist is not None:
        translator.use_shortlist = shortlist
    return translator


def _translator(
    path: Path, beam: int | None, n_best: int, max_length: int | None, shortlist: bool | None
) -> Predict:
    search = beam_search(beam, n_best)
    translator = load_translator(path, shortlist)
    translator.max_length = max_length or translator.max_length
    return lambda signature, inputs: translator._run(signature, inputs, search)


@contextlib.contextmanager
def _export(version: Path) -> Iterator[Predict]:
    _formats.require_readable_export(version)
    load_tensorflow(for_keras=False)
    from keras_attention.serving._server._saved_model import SavedModel

    with contextlib.closing(SavedModel(version)) as model:
        _check_translates(str(version), model.signatures)
        yield lambda signature, inputs: model.run(_as_bytes(inputs), signature)


@contextlib.contextmanager
def _server(url: str) -> Iterator[Predict]:
    from keras_attention.serving import Client

    address, _, name = url.removeprefix(_SCHEME).rstrip("/").partition("/")
    if not address or not name:
        raise InputError(f"A server is named as {_SCHEME}HOST:PORT/NAME. Received: {url}")
    with Client(address, name, timeout=_SERVER_SECONDS) as client:
        _check_translates(url, client.metadata(timeout=30).signatures)
        yield lambda signature, inputs: client.predict(_as_bytes(inputs), signature=signature)


def _check_translates(name: str, signatures: Mapping[str, Any]) -> None:
    if not {"serving_default", "detailed", "score"} <= signatures.keys():
        raise InputError(f"{name} is not a translator. `keras-attention export` makes those.")


def _as_bytes(inputs: Texts) -> dict[str, Any]:
    import numpy as np

    return {name: np.array(list(map(as_bytes, texts)), object) for name, texts in inputs.items()}
