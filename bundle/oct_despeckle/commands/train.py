"""`oct-despeckle train`: the bundle's training config."""

from typing import Any

from oct_despeckle import workflows


def run(*, recipe: str = "adapt", **overrides: Any) -> None:
    if "steps" in overrides:
        overrides.setdefault("minutes", None)
    workflows.run(["train"] if recipe == "adapt" else ["train", recipe], **overrides)
