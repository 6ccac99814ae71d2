"""`report.html`: one page that needs no network, and holds no path or name unless it is asked to."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from typing import Any

from jinja2 import Template

from oct_despeckle.cohort.table import FIGURES, Row

#: Only these reach the page, so that nothing which names a file can slip in.
SHARED = ("case", "series", "of", "state", "reasons", "notes", "shape", "axes", *FIGURES)


def _public(row: Row, pictured: bool, names: bool) -> Row:
    shown = {key: row[key] for key in (*SHARED, *("input", "output") * names) if key in row}
    if names and row["cause"]:
        shown["reasons"] = [row["cause"]]
    return shown | {"pictured": pictured}


def render(rows: list[Row], pictures: dict[tuple[int, int], Any], methods: str, *, names: bool) -> str:
    """`pictures` has the views of some rows, by case and series."""
    page, style, script = (
        files(__name__).joinpath(f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    counts = Counter(row["state"] for row in rows)
    return Template(page, autoescape=True).render(
        rows=[_public(row, (row["case"], row["series"]) in pictures, names) for row in rows],
        pictures=[(f"{case}-{series}", views) for (case, series), views in pictures.items()],
        counts=counts + Counter({"": len(rows)}),
        unpictured=counts["ok"] + counts["check"] - len(pictures),
        methods=methods,
        style=style,
        script=script,
        script_hash="sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
