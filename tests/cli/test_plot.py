"""`plot`, in each format."""

import json
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib import font_manager, image

from tests.support.commands import refusal, succeed

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def url(exported):
    from keras_attention.serving._server._running import serve_in_background

    with serve_in_background("dates", exported) as address:
        yield f"grpc://{address}/dates"


def test_the_translation_is_printed_and_drawn(tmp_path, url):
    (file := tmp_path / "in").write_text("3 May 2001\n")
    translation = succeed("translate", url, file).out
    for name in ("a.PNG", "new/a.svg", "a.pdf"):
        assert succeed("plot", url, "3 May 2001", "--out", tmp_path / name) == (0, translation, "")
    assert image.imread(tmp_path / "a.PNG").std() > 0.05
    assert ElementTree.parse(tmp_path / "new/a.svg").getroot().tag.endswith("svg")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_forced_target_stays_text_on_the_page(tmp_path, url):
    page = tmp_path / "a.html"
    assert succeed("plot", url, "$3 <b>", "--target", "鱻&", "--out", page) == (0, "鱻&\n", "")
    markup = page.read_text("utf-8")
    assert all(f"<bdi>{label}</bdi>" in markup for label in ("$", "&lt;", "鱻 3/3", "&amp;"))


def test_a_missing_font_is_one_warning(tmp_path, monkeypatch, url):
    manager = font_manager.fontManager
    bundled = [x for x in manager.ttflist if x.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(manager, "ttflist", bundled)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    (warning,) = succeed("plot", url, "五月", "--out", tmp_path / "a.png").err.splitlines()
    assert warning.startswith("warning: ") and "fonts-noto-cjk" in warning
    assert (tmp_path / "a.png").exists()


def test_mistakes_leave_no_file(tmp_path, url):
    assert ".png, .svg" in refusal("plot", url, "3 May", "--out", tmp_path / "a.txt")
    for blank in (" ", "\ufeff"):
        assert "blank" in refusal("plot", url, blank, "--out", tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_local_window_is_drawn_and_listed(tmp_path):
    from tests.test_alignment import translator

    translator(window="local_m", radius=1).save(model := tmp_path / "local.keras")
    succeed("plot", model, "a b c", "--target", "d e", "--out", tmp_path / "a.html")
    markup = (tmp_path / "a.html").read_text("utf-8")
    assert markup.count('class="inside') == 2 + 3 + 3 and 'title="p = 2.00"' in markup
    (file := tmp_path / "in").write_text("a b c\n")
    answer = json.loads(succeed("translate", model, file, "--json").out)
    (best,) = answer["hypotheses"]
    assert answer["window_radius"] == 1
    assert best["window_centres"] == [min(step, 3) for step in range(len(best["tokens"]))]
