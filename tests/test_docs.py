"""The docs' fenced examples run as they are written, and their links lead somewhere."""

import re
import runpy
import shlex
import sys

import pytest

from oct_despeckle.cli import build_parser
from oct_despeckle.locations import BUNDLE_ROOT
from samples import write_samples

PAGES = [BUNDLE_ROOT / "README.md", *sorted((BUNDLE_ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?s)```(sh|python)\n(.*?)```", page.read_text())


def test_the_main_pages_have_examples():
    assert {page.stem for page in PAGES if examples(page)} >= {"usage", "sharing", "evaluation"}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, cli):
    for name in ("configs", "models"):
        (tmp_path / name).symlink_to(BUNDLE_ROOT / name)
    write_samples(tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for language, code in examples(page):
        if language == "python":
            exec(code, {})
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()):
            if program == "oct-despeckle":
                cli(*arguments)
            else:
                monkeypatch.setattr(sys, "argv", arguments[1:])
                runpy.run_module(arguments[1], run_name="__main__")
    assert any((tmp_path / "work").iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", linked.read_text())
            ]
    for command in re.findall(r"(?m)^    (?:\S*oct-despeckle|torchrun .* oct_despeckle) (.*)", text):
        build_parser().parse_args(shlex.split(command, comments=True))
