"""`oct-despeckle evaluate`: the bundle's evaluation config."""

from typing import Any

from oct_despeckle import workflows


def run(**overrides: Any) -> None:
    workflows.run(["inference", "evaluate"], **overrides)
