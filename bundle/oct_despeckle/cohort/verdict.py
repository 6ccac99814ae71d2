"""From a result's figures to the reasons, in plain words, why someone should look at it. No reason means ok.

Each limit lies in the gap between good and harmed results of `scripts/benchmarks/verdicts.py`, and beyond what real
scans reach. They ask only for what holds of any good despeckler, so they do not depend on the weights.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

Facts = dict[str, Any]

#: A correlation in what was removed, and the percentage of the image's contrast that it stands for. Both must be
#: passed: little is removed from an averaged scan, and that little is correlated.
STRUCTURE = {"in all scans": (0.08, 7.0), "in one scan": (0.3, 18.0), "en face": (0.25, 5.0)}
#: The sigma of the Gaussian blur that would remove as much, in pixels or scans. Good results stay under 0.9 and 0.4.
MOST_BLUR = {"in all scans": 1.15, "in one scan": 1.5, "en face": 0.5}
#: Percent of the grey range. Good results stay under 0.3.
MOST_SHIFT = 1.0
#: Speckle of this percentage of the grey range is plain to see. Averaged scans have 1 to 2.
NOISY = 2.2
#: The share of the grain that is left if nothing was done, and if grain was added.
UNTOUCHED, ROUGHENED = 0.9, 1.1
#: What is removed can hardly be stronger than the grain, though coarse grain is measured too low.
MOST_REMOVED = 2.0
#: Steps in depth over steps along the scan. Upright scans have 1 or more, and scans on their side about 0.4.
LEAST_LAYERING = 0.8
#: Whole columns that jump in depth by more pixels than this are really scans.
MOST_COLUMN_JITTER = 0.1
#: B-scans of one volume are about equally bright, while slices at different depths differ more than within themselves.
MOST_SCAN_CONTRAST = 1.0
#: Scans in their order have 1, and shuffled ones 2 or more.
MOST_DISORDER = 1.6
#: The least skew and strength of the grain in tissue, and the most grain in empty space as a share of that: for data
#: with a black background, and for data with some noise there.
SPARKS = ((0.15, 0.2, 0.1), (0.3, 0.35, 0.35))
#: Peers are series with scans of one size. So many are needed to tell an outlier.
LEAST_PEERS = 8
#: In robust standard deviations.
OUTLYING = 6.0
#: For each figure: the least standard deviation that peers are taken to have, and the words for too little or too much.
PEER_FIGURES = {
    "noise": (0.1, "it has far less noise than", "it has far more noise than"),
    "layering": (0.12, "it shows its layers far less clearly than", ""),
}


def _has_structure(facts: Facts, where: str, correlation: str, amount: str) -> bool:
    return facts[correlation] > STRUCTURE[where][0] and facts[amount] > STRUCTURE[where][1]


def shows_in_one_scan(facts: Facts) -> int | None:
    """The number of a scan that lost structure, if one stands out."""
    if "blur" not in facts:
        return None
    if facts["most_blur"] > MOST_BLUR["in one scan"]:
        return facts["most_blurred_scan"]
    return (
        facts["worst_scan"]
        if _has_structure(facts, "in one scan", "worst_structure", "worst_contrast_removed")
        else None
    )


def _about_the_result(facts: Facts) -> Iterator[str]:
    if facts["grain_left"] > ROUGHENED:
        yield "the result is grainier than the input"
    elif facts["blur"] > MOST_BLUR["in all scans"]:
        yield f"the layers are blurred, by about {facts['blur']:.1f} pixels"
    elif _has_structure(facts, "in all scans", "residual_structure", "contrast_removed"):
        yield "what was removed shows layers, not only speckle"
    elif facts["removed_to_grain"] > MOST_REMOVED:
        yield "the result differs from the input by far more than its speckle"
    elif facts["blur_across_scans"] > MOST_BLUR["en face"] or _has_structure(
        facts, "en face", "en_face_structure", "en_face_removed"
    ):
        yield "structure that runs across the scans was removed, so en-face views are affected"
    elif scan := shows_in_one_scan(facts):
        yield f"structure was removed from scan {scan}"
    if abs(facts["mean_shift"]) > MOST_SHIFT:
        way = "brighter" if facts["mean_shift"] > 0 else "darker"
        yield f"the result is {way} than the input, by {abs(facts['mean_shift']):.1f} % of the grey range"
    if facts["noise"] > NOISY and UNTOUCHED < facts["grain_left"] <= ROUGHENED:
        yield "the scans are noisy, yet almost nothing was removed"


def _has_sparks(facts: Facts) -> bool:
    """Log speckle is dark nulls, as strong in empty space as in tissue. Flow and linear data are bright peaks."""
    skew, strength, dark = facts["grain_skew"], facts["grain_to_signal"], facts["dark_grain"]
    return any(skew > least_skew and strength > least and dark < most for least_skew, least, most in SPARKS)


def _about_the_input(facts: Facts) -> Iterator[str]:
    if facts.get("scan_contrast", 0) > MOST_SCAN_CONTRAST:
        yield "the scans differ in brightness as slices in depth do, so the axes may be wrong (see --axes)"
    elif facts["layering"] < LEAST_LAYERING:
        yield "the layers do not run along the scans, so the axes may be wrong (see --axes), or it is no B-scan"
    elif facts.get("disorder", 1) > MOST_DISORDER:
        yield "the scans seem to be out of order"
    elif facts.get("column_jitter", 0) > MOST_COLUMN_JITTER:
        yield "the eye seems to move between columns, not between scans, so those axes may be swapped (see --axes)"
    if _has_sparks(facts):
        other = "" if facts.get("linear") else ", or linear intensity (see --scale)"
        yield f"its grain is unlike that of structural OCT: it may be angiography, whose capillaries are erased{other}"


def reasons(facts: Facts) -> list[str]:
    """`facts` has the figures of `quality.measure`, if there are any, and those of the grey scale."""
    found = [*_about_the_input(facts), *_about_the_result(facts)] if "blur" in facts else []
    if facts.get("scale_margin") is not None and facts["scale_margin"] < 1:
        found.append(f"the grey scale was taken for {facts['scale']} by a thin margin; --scale settles it")
    return found


def judged(facts: Facts, found: list[str]) -> Facts:
    return facts | {"verdict": "check" if found else "ok", "reasons": found}


def concern(facts: Facts) -> float:
    """For ranking: how near the result comes to its limits, or how far it goes past them."""
    if "blur" not in facts:
        return 0.0
    return max(
        facts["blur"] / MOST_BLUR["in all scans"],
        facts["contrast_removed"] / STRUCTURE["in all scans"][1],
        abs(facts["mean_shift"]) / MOST_SHIFT,
    )


def worse(facts: Facts) -> tuple[int, float]:
    return len(reasons(facts)), concern(facts)


def outlier_reasons(cohort: list[Facts]) -> list[list[str]]:
    """For each series, how it stands out among its peers. A cohort may mix devices, so others have no say."""
    found: list[list[str]] = [[] for _ in cohort]
    groups = defaultdict(list)
    for index, facts in enumerate(cohort):
        if "blur" in facts:
            sides = dict(zip(facts["axes"], facts["shape"], strict=True))
            groups[sides["d"], sides["w"], "s" in sides].append(index)
    for peers in (group for group in groups.values() if len(group) >= LEAST_PEERS):
        for name, (least_spread, too_little, too_much) in PEER_FIGURES.items():
            logs = np.log(np.maximum([cohort[index][name] for index in peers], 0.01))
            logs -= np.median(logs)
            scores = logs / max(1.4826 * np.median(np.abs(logs)), least_spread)  # the factor makes it a sigma
            for index, score in zip(peers, scores, strict=True):
                if abs(score) > OUTLYING and (words := too_much if score > 0 else too_little):
                    found[index].append(f"{words} the cohort's other scans of its size")
    return found
