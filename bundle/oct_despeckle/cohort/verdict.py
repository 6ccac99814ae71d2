"""From a result's figures to the reasons, in plain words, why someone should look at it. No reason means ok."""

from typing import Any

Facts = dict[str, Any]


def reasons(facts: Facts) -> list[str]:
    return []


def outlier_reasons(cohort: list[Facts]) -> list[list[str]]:
    return [[] for _ in cohort]


def concern(facts: Facts) -> float:
    return 0.0


def worse(facts: Facts) -> tuple[int, float]:
    return len(reasons(facts)), concern(facts)


def judged(facts: Facts, found: list[str]) -> Facts:
    return facts | {"verdict": "check" if found else "ok", "reasons": found}


def shows_in_one_scan(facts: Facts) -> int | None:
    return None
