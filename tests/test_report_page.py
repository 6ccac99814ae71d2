"""The report's page, used in a real browser."""

import shutil

import numpy as np
import pytest

from browser import chromium
from helpers import make_tree, save_folder, save_nifti, table
from oct_despeckle.cli import main
from oct_despeckle.cohort import report
from oct_despeckle.cohort.page import render
from oct_despeckle.simulation.volumes import simulate

HOSTILE = "<img src=x onerror=alert(1)><!--<script>&amp;"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Case 1 is broken, 2 is good, 3 is shuffled, and 4 is a lone scan."""
    root = tmp_path_factory.mktemp("cohort")
    scans = simulate((14, 128, 96), seed=3, spacing_um=60).noisy
    save_nifti(root / "in/b good.nii", scans)
    save_nifti(root / "in/c shuffled.nii", np.random.default_rng(0).permutation(scans))
    save_folder(root / "in/d", scans[:1])
    (root / f"in/a {HOSTILE}.nii").touch()
    assert main(["denoise", str(root / "in"), str(root / "out"), "--uncertainty"]) == 1
    shutil.copy(root / "out/report.html", root / "plain.html")
    assert main(["denoise", str(root / "in"), str(root / "out"), "--uncertainty", "--names"]) == 1
    return root


def shown_cases(page):
    return page.run("[...document.querySelectorAll('#rows tr')].map((row) => Number(row.cells[0].innerText))")


def picture(page, selector="#b-scan img"):
    """Its size once decoded, and its address."""
    code = "async (image) => (await image.decode(), [image.naturalHeight, image.naturalWidth, image.src])"
    return page.run(f"({code})(document.querySelector({selector!r}))")


def test_it_opens_on_what_needs_a_look_and_is_used_by_keyboard(page, cohort):
    page.open(cohort / "plain.html")
    assert page.text("#counts").split("\n")[:3] == ["1 to check", "1 failed", "2 ok"]
    assert shown_cases(page)[:2] == [1, 3]
    assert "out of order" in page.text("#reasons")
    assert picture(page)[:2] == [128, 96]
    assert picture(page, "#en-face img")[:2] == [14, 96]
    addresses = {picture(page)[2]}
    for key in ("2", "3", "ArrowRight"):
        page.press(key)
        addresses.add(picture(page)[2])
    assert len(addresses) == 4
    assert "standard error" in page.text("#caption")
    assert page.text("#scan") == "Scan 12 of 14"
    page.press("1", "b")
    assert page.run("getComputedStyle(document.querySelector('#b-scan img + img')).clipPath") == "inset(0px 0% 0px 0px)"
    page.press("ArrowUp")
    assert page.text("#title") == "Case 1"
    assert not page.seen("Runtime.exceptionThrown") + page.seen("Log.entryAdded")
    assert {event["request"]["url"][:5] for event in page.seen("Network.requestWillBeSent")} == {"file:", "data:"}


def test_the_table_sorts_and_filters_and_fits_a_phone(page, cohort):
    page.open(cohort / "plain.html", 375, 740)
    assert page.run("document.documentElement.scrollWidth") <= 375
    page.click("#heads button")
    page.click("#heads button")
    assert shown_cases(page) == [4, 3, 2, 1]
    page.click("#counts [data-state=ok]")
    assert shown_cases(page) == [4, 2]
    page.click("#counts [data-state='']")
    page.press("/", *"order")
    assert shown_cases(page) == [3]


def test_names_appear_only_on_request_and_stay_text(page, cohort):
    plain = (cohort / "plain.html").read_text()
    assert not any(name in plain for name in ("onerror", "shuffled", "good.nii", str(cohort)))
    page.open(cohort / "out/report.html")
    page.press("ArrowUp")
    assert page.text("#paths") == f"./a {HOSTILE}.nii"
    assert "the file is empty" in page.text("#reasons")
    assert page.run("document.images.length") == 4


def test_twenty_thousand_cases_make_a_small_page_that_draws_a_hundred(page, tmp_path):
    row = {"series": 1, "of": 1, "state": "ok", "reasons": [], "shape": "496 x 512", "axes": "dw", "t": 40}
    (tmp_path / "a.html").write_text(render([row | {"case": n} for n in range(1, 20_001)], {}, "", names=False))
    page.open(tmp_path / "a.html")
    assert len(shown_cases(page)) == 100
    assert "20,000 of the results have no pictures" in page.text("footer")
    assert "no pictures" in page.text("#no-pictures")
    page.press("/", *"19999")
    assert shown_cases(page) == [19_999]


def test_pictures_are_drawn_for_a_sample_and_for_cases_to_check(small, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(report, "MOST_PICTURED", 2)
    root = make_tree(tmp_path / "in", small, 6)
    for flags, pictured in (([], 2), (["--t", 0], 4)):
        cli("denoise", root, tmp_path / "out", *flags)
        assert len({row["verdict"] for row in table(tmp_path / "out")}) == 1
        assert (tmp_path / "out/report.html").read_text().count('id="pictures-') == pictured
    monkeypatch.setattr(report, "PICTURE_BUDGET", 1000)
    cli("denoise", root, tmp_path / "out", "--t", 0)
    assert "6 of the results have no pictures" in (tmp_path / "out/report.html").read_text()
