"""What a release has made public stays: a line of `public_api.txt` may grow, but never go."""

from pathlib import Path

from tests.support import public_api


def test_the_public_names_arguments_and_flags_are_the_pinned_ones():
    pinned = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines()
    assert list(public_api.lines()) == pinned, public_api.__doc__
