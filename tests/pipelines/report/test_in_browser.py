import shutil
from itertools import combinations

import pytest
from playwright.sync_api import sync_playwright

from boxwright_pipelines.report.page import add_decision
from tests.deploy.onnx_models import picture
from tests.pipelines.evaluation.scenes import labelled, painted, shot
from tests.pipelines.report.projects import MARKUP, reported

SECTIONS = ["verdict", "metrics", "classes", "images", "thresholds", "errors", "curves"]
SECTIONS += ["confusion", "mistakes", "labels", "data", "model"]
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--disable-gpu", "--no-first-run", "--disable-sync"]
SHOTS = [
    *[shot("red", 0, "val"), shot("green", 1, "val")],
    *[shot("red", 0)] * 6,
    *[shot("red", 1, name=MARKUP), shot("blue", 1), shot("green", 1)],
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def show(browser):
    """Opens a report offline, and fails the test if the page asks for anything or complains."""
    page = browser.new_page(offline=True)
    events = []

    def show(project):
        url = project.report.as_uri()
        page.on("request", lambda request: request.url == url or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(url)
        return page

    yield show
    page.close()
    assert events == []


def table(page, section):
    rows = page.locator(f"#{section} tr").all()
    return [[c.strip() for c in row.locator("th, td").all_inner_texts()] for row in rows]


def test_a_detectors_report_gives_the_verdict_first_and_draws_the_mistakes(tmp_path, show):
    project = reported(tmp_path, painted([*SHOTS, shot(None, 1), shot("blue", None)]))
    add_decision(project, False, "Held back", ["It is worse than release 1."])
    page = show(project)

    assert [s.get_attribute("id") for s in page.locator("section").all()] == SECTIONS
    assert page.locator("#weakest li").first.inner_text().startswith("green, AP 0.257")
    decision = page.locator("#verdict #decision")
    assert "worse than release 1" in decision.inner_text()
    assert decision.bounding_box()["y"] < page.viewport_size["height"]
    assert len(table(page, "metrics")) == 12 + 2
    assert table(page, "confusion") == [
        ["", "red", "green", "blue", "(missed)"],
        ["red", "6", "", "", ""],
        ["green", "1", "1", "1", "1"],
        ["blue", "", "", "", ""],
        ["(no label)", "", "", "1", ""],
    ]
    assert table(page, "images")[1] == ["(any class)", "90% 9 of 10", "100% 1 of 1"]
    assert page.locator("#thresholds .operating-point circle").count() == 4
    for kind, count in {"missed": 1, "background": 1, "wrong_class": 2}.items():
        assert page.locator(f"#mistakes g.{kind} rect").count() == count
    assert page.locator("#preview").evaluate("image => image.naturalWidth") == 64

    # The missed block starts an eighth of the way across its picture and is half as wide.
    missed = page.locator("svg:has(g.missed)")
    image, box = (missed.locator(part).bounding_box() for part in ("image", "rect"))
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(1 / 8, abs=0.02)
    assert box["width"] / image["width"] == pytest.approx(1 / 2, abs=0.02)


def test_a_classifiers_report_names_its_wrong_predictions(tmp_path, show):
    page = show(reported(tmp_path, painted(SHOTS, "classify")))
    assert page.locator(".headlines p").first.inner_text().split() == ["0.778", "accuracy"]
    assert table(page, "classes")[:3] == [
        ["class", "images", "recall", "precision"],
        ["green", "3", "0.333", "1.000"],
        ["red", "6", "1.000", "0.857"],
    ]
    assert page.locator("#mistakes figure", has_text="labelled green").count() == 2


def test_the_worst_images_are_filtered_by_class_and_kind_of_error(tmp_path, show):
    shots = [*SHOTS, shot(None, 1), *[shot("blue", None)] * 20]
    page = show(reported(tmp_path, painted(shots)))

    def shown(name, kind):
        page.select_option("#class", label=name)
        page.select_option("#kind", label=kind)
        texts = sorted(page.locator("#mistakes text:visible").all_text_contents())
        assert page.locator("#mistakes figure:visible").count() == len(texts)
        assert page.locator("#no-match").is_visible() == (not texts)
        return texts

    assert len(shown("any", "any")) == 12
    assert shown("any", "missed") == ["missed green"]
    assert shown("red", "any") == ["red 1.00, labelled green"]
    assert shown("blue", "wrong class") == ["blue 1.00, labelled green"]
    assert shown("red", "missed") == []


def test_captions_of_a_pile_of_boxes_do_not_overprint(tmp_path, show):
    pile = [(i % 3, 20 + i, 10 + i / 2, 30 + i, 20 + i) for i in range(25)]
    dataset = painted([(labelled(*pile), picture())], classes=("red", "割れ目", "W" * 50))
    page = show(reported(tmp_path, dataset))
    boxes = [text.bounding_box() for text in page.locator("#mistakes text").all()]
    assert len(boxes) >= 6
    for a, b in combinations(boxes, 2):
        shared = [
            min(a[start] + a[size], b[start] + b[size]) - max(a[start], b[start])
            for start, size in (("x", "width"), ("y", "height"))
        ]
        assert min(shared) < 4  # the letters' dark outlines may touch


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_names_stay_text_and_the_page_fits_a_phone(tmp_path, show, task):
    project = reported(
        tmp_path, painted([*SHOTS, *[shot("green", 1)] * 6], task, classes=("red", MARKUP, "blue"))
    )
    add_decision(project, True, MARKUP, [MARKUP])
    page = show(project)
    for section in (
        "weakest",
        "decision",
        "classes",
        "curves",
        "confusion",
        "mistakes",
        "labels",
        "data",
    ):
        assert MARKUP in page.locator(f"#{section}").inner_text()
    assert page.locator("script, [onerror]").count() == 0
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
