"""The server's page, in Chromium: on a real export, and on replies written by hand."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from keras_attention.serving import Client
from keras_attention.serving._server import _running
from keras_attention.serving._server._config import ModelConfig, ServerConfig
from tests.support.needs import lacking

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;"
REPLY = {
    "source_tokens": ["▁big", "▁do", "g", "▁", "<0xE7>", "<0x8A>", "<0xAC>", "</s>", ""],
    "source_lengths": 8,
    "translations": ["Hund.", "NaN -Infinity", ""],
    "scores": [-0.25, -1.5, -np.inf],
    "target_tokens": [["▁Hu", "nd", ".", "</s>"], ["▁NaN", "</s>", "", ""], [""] * 4],
    "target_lengths": [4, 2, 0],
    "alignments": [
        [
            [0.2, 0.5, 0.3, 0, 0, 0, 0, 0, 0],
            [0, 0.1, 0.5, 0.1, 0.1, 0.1, 0.1, 0, 0],
            [0.25, 0, 0, 0, 0, 0, 0, 0.75, 0],
            [0] * 9,
        ],
        [[1] + [0] * 8] * 2 + [[0] * 9] * 2,
        [[0] * 9] * 4,
    ],
    "truncated": False,
}


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        lacking("needs Chromium on the PATH")
    only_loopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND,EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=only_loopback)


@pytest.fixture(scope="module")
def server(browser, exported):
    with _running.serve(ServerConfig([ModelConfig("dates", exported)], port=0, rest_port=0)) as up:
        yield up


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page()
    tab.set_default_timeout(PATIENCE_MS)
    return tab


@pytest.fixture
def page(tab, server):
    """The page, which must raise no error and ask for nothing but itself and predictions."""
    origin, errors, urls = f"http://{server.rest}/", [], set()
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "request": lambda request: urls.add(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(origin)
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []
    assert urls <= {origin, f"{origin}v1/models/dates:predict"}


def answer_with(page, **changes):
    body = json.dumps({"predictions": [{**REPLY, **changes}]})
    page.route("**/*:predict", lambda route: route.fulfill(body=body))


def translate(page, text="big dog 犬"):
    page.get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")


def shades(page, selector):
    script = "nodes => nodes.map(node => Number(node.style.getPropertyValue('--weight')))"
    return page.eval_on_selector_all(selector, script)


def test_it_shows_what_grpc_answers(page, server):
    with Client(server.grpc, "dates") as client:
        outputs = client.predict({"text": ["3 May 1999"]}, signature="detailed")
    translate(page, "3 May 1999")
    texts = [text.decode() for text in outputs["translations"][0]]
    assert page.locator("#choices bdi").all_text_contents() == texts
    assert page.locator("#source span").all_text_contents() == ["3", "May", "1999", "end"]
    page.get_by_role("radio").nth(1).check()
    page.get_by_label("Split words into tokens").check()
    weights = outputs["alignments"][0, 1, : outputs["target_lengths"][0, 1]]
    assert sum(shades(page, "tbody td")) == pytest.approx(weights.sum(), abs=0.1)
    page.locator("#target span").last.hover()
    assert shades(page, "#source span")[-1] == pytest.approx(weights[-1, -1], abs=1e-3)


def test_pointing_at_a_word_shows_its_weights(page):
    answer_with(page)
    translate(page)
    assert page.locator("#choices label").all_text_contents() == [
        "Hund.−0.25",
        "NaN -Infinity−1.50",
    ]
    assert page.locator("#source span").all_text_contents() == ["big", "dog", "犬", "end"]
    assert shades(page, "tbody td") == [0.1, 0.7, 0.2, 0, 0.25, 0, 0, 0.75, 0, 0, 0, 0]
    page.locator("#target span", has_text="Hund").hover()
    expect(page.locator("#reading")).to_have_text(
        "“Hund” attended to “dog” 70%, “犬” 20%, “big” 10%"
    )
    assert shades(page, "#source span") == [0.1, 0.7, 0.2, 0]
    page.locator("#source span", has_text="big").hover()
    assert shades(page, "#target span") == [0.1, 0.25, 0]
    assert shades(page, "#source span") == [0, 0, 0, 0]


def test_the_keyboard_reaches_everything(page):
    answer_with(page)
    page.mouse.move(0, 0)
    expect(page.get_by_role("textbox")).to_be_focused()
    translate(page)
    for keys, reading in [
        ("Tab Tab Tab Tab Tab", "“Hund” attended to “dog” 70%"),
        ("ArrowRight", "“.” attended to the end 75%"),
        ("End ArrowRight", "the end attended to nothing"),
        ("Shift+Tab Shift+Tab Space Tab ArrowRight", "“do” was attended to by “Hu” 50%"),
        ("Shift+Tab Shift+Tab ArrowDown Tab Tab Tab", "“NaN” attended to “big” 100%"),
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        expect(page.locator("#reading")).to_contain_text(reading)


def test_markup_stays_text(page):
    def assert_shown_in(*selectors):
        for selector in selectors:
            expect(page.locator(selector)).to_contain_text(MARKUP)
        assert page.locator("main img, main b, main script").count() == 0

    translate(page, MARKUP)
    assert_shown_in("#source")
    tokens = [MARKUP] * 4
    answer_with(page, translations=[MARKUP], target_tokens=[tokens], source_tokens=tokens)
    translate(page)
    page.locator("#target span").first.focus()
    assert_shown_in("#choices", "#source", "#target", "#reading", "thead", "tbody")
    page.route("**/*:predict", lambda route: route.fulfill(status=400, json={"error": MARKUP}))
    translate(page)
    assert_shown_in("#error")


def test_it_says_what_it_cannot_show(page):
    translate(page, " ")
    expect(page.get_by_role("status")).to_have_text("Type a sentence first.")
    answer_with(page, truncated=True, alignments=None)
    translate(page)
    expect(page.get_by_role("status")).to_contain_text("only its start was used. This model has no")
    expect(page.locator("#attention")).to_be_hidden()
    page.route("**/*:predict", lambda route: route.abort())
    translate(page)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#result")).to_be_hidden()


def test_a_later_text_cancels_the_request_before_it(page):
    page.route("**/*:predict", lambda route: None)
    with page.expect_request("**/*:predict"):
        page.get_by_role("textbox").press("Enter")
    answer_with(page)
    with page.expect_event("requestfailed"):
        translate(page)
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
    expect(page.locator("#choices")).to_contain_text("Hund.")
