"""`oct-despeckle fuse`: the bundle's inference config, with self-fusion as its inferer."""

from typing import Any

from oct_despeckle import workflows


def run(**overrides: Any) -> None:
    workflows.run(["inference", "fuse"], **overrides)
