"""From each volume's figures to a comparison of methods. Scans of one eye are correlated, so they never count apart."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.stats import ttest_rel

Row = dict[str, Any]
METRICS = (
    *("psnr", "ssim", "snr", "cnr", "enl", "edge_preservation", "boundary_shift"),
    *("lesion_kept", "fibres_kept", "false_specks", "dark_specks"),
)


def finite_means(scans: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the scans that have a value for it. A blank scan has few."""
    values = {metric: [scan[metric] for scan in scans if np.isfinite(scan.get(metric, np.nan))] for metric in METRICS}
    return {metric: float(np.mean(own)) for metric, own in values.items() if own}


def summarise(rows: list[Row], against: str) -> list[Row]:
    """For each method and metric: the mean and s.d. over subjects, and the paired two-tailed p beside `against`."""
    values: dict[tuple[str, str], dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for metric in METRICS:
            if np.isfinite(row.get(metric, np.nan)):
                values[row["method"], metric][row["subject"]].append(row[metric])
    means = {key: {subject: np.mean(own) for subject, own in subjects.items()} for key, subjects in values.items()}
    summary = []
    for (method, metric), own in means.items():
        other = means.get((against, metric), {})
        pairs = np.array([(own[subject], other[subject]) for subject in own if subject in other]).reshape(-1, 2)
        testable = len(pairs) > 1 and np.ptp(pairs[:, 0] - pairs[:, 1]) > 0
        sample = list(own.values())
        summary.append(
            {
                "method": method,
                "metric": metric,
                "n": len(sample),
                "mean": float(np.mean(sample)),
                "sd": float(np.std(sample, ddof=1)) if len(sample) > 1 else None,
                "p": float(ttest_rel(*pairs.T).pvalue) if testable else None,
            }
        )
    return summary


def as_table(summary: list[Row]) -> str:
    """A metric to a line and a method to a column."""
    methods = list(dict.fromkeys(row["method"] for row in summary))
    cells = {
        (row["metric"], row["method"]): f"{row['mean']:.4g}"
        + ("" if row["sd"] is None else f" ± {row['sd']:.2g}")
        + ("" if row["p"] is None else f" (p = {row['p']:.1g})")
        for row in summary
    }
    lines = [["", *methods]] + [
        [metric, *(cells.get((metric, method), "") for method in methods)] for metric in METRICS
    ]
    lines = [line for line in lines if any(line[1:])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
