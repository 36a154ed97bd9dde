import re
import shutil

import numpy as np
import pytest
from generated_logs import by_flow, xy
from playwright.sync_api import sync_playwright
from sklearn.metrics import recall_score

import nirvana

HOSTILE = '<img src=x onerror="document.title=1"> | *a* [b](http://c) $x$ ' + "long" * 30
X, NAMES = xy(900, slow=True)


def validated(model, y):
    return nirvana.Validator(model).fit(X[:400], y[:400]).calibrate(X[400:], y[400:])


@pytest.fixture(scope="module")
def files():
    y = NAMES.replace("fault", HOSTILE)
    return validated(lambda X: np.where(X.flow > 2.5, HOSTILE, "ok"), y).report_files()


def test_a_sound_models_recall_is_scikit_learns():
    report = validated(by_flow, NAMES).report()
    recall = recall_score(NAMES[400:], np.where(X.flow[400:] >= 0.6, "fault", "ok"), pos_label="fault")
    assert re.search(rf"\| fault .*\({recall:.1%}\) \|", report)
    assert not re.search("of (no|little) use", report)


def test_a_model_of_no_use_is_called_so_first_of_all():
    first, second = validated(lambda X: np.full(len(X), "ok"), NAMES).report().split("\n\n")[2:4]
    assert "The model is of no use" in first
    assert f"it finds 0 of {(NAMES[400:] == 'fault').sum()} labelled rows" in second
    strain = xy(900, slow=True, label="strain")[1]
    assert "The model is of no use" in validated(lambda X: X.heat, strain).report().split("\n\n")[2]


def test_the_page_needs_no_other_file_and_users_text_stays_text(files):
    page = files["report.html"].decode()
    assert re.findall(r'<img src="(.{21})', page) == ["data:image/png;base64"] * 2
    assert not re.search(r"<img src=x|<a |<em>|<script|<link", page)
    assert "&lt;img src=x onerror=&quot;document.title=1&quot;&gt; | *a* [b](http://c) $x$ long" in page
    assert set(re.findall(r"\]\((report.+?)\)", files["report.md"].decode())) == {
        name for name in files if ".png" in name
    }


@pytest.mark.browser
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_window(files, width):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.set_content(files["report.html"].decode())
        assert page.title() == "Validator"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [900, 900]
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("document.querySelector('td:last-child').getBoundingClientRect().right") <= width


def test_the_page_opens_with_the_latest_update_and_warns_once_it_is_worse():
    rows, y = xy(3900)
    model = lambda X: np.where(X.flow + X.level * X.heat > 0.6, "fault", "ok")  # noqa: E731
    validator = nirvana.Validator(model).fit(rows[:500], y[:500]).calibrate(rows[500:1500], y[500:1500])
    for start in (1500, 2300):
        assert "worse" not in validator.update(rows[start : start + 800], y[start : start + 800]).report()
    changed = y[3100:].mask(rows.heat[3100:] > 0.3, "fault")
    report = validator.update(rows[3100:], changed).report()
    wrong = np.mean(model(rows[3100:]) != changed)
    assert f"It has lately got worse. In the latest 800 labelled rows, the model is wrong on {wrong:.1%}" in report
    assert f"The model is wrong on {wrong:.1%} of the latest 800" in report
    assert "higher rate" not in report


def test_one_threshold_has_one_miss_rate_and_one_price():
    report = validated(by_flow, NAMES).report()
    missed = re.findall(r"through: \d+ of \d+ \((.+?)\)|time, (\S+) of the|\(now\).*through: (\S+%)", report)
    flagged = re.findall(r"review: \d+ of \d+ \((.+?)\)|threshold flags (\S+)|\(now\):\*\* (\S+)", report)
    for found in (missed, flagged):
        assert len(found) == 3
        assert len({"".join(groups) for groups in found}) == 1


def test_a_regression_says_who_chose_its_tolerance():
    strain = xy(900, slow=True, label="strain")[1]
    assert "since you gave no tolerance" in validated(lambda X: X.flow, strain).report()
    given = nirvana.Validator(lambda X: X.flow, tolerance=2).fit(X[:400], strain[:400]).calibrate(X[400:], strain[400:])
    assert "off by more than 2, as you asked" in given.report()
