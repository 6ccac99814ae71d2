"""`oct-despeckle denoise`: the bundle's inference config."""

from typing import Any

from oct_despeckle import workflows


def run(**overrides: Any) -> None:
    workflows.run(["inference"], **overrides)
