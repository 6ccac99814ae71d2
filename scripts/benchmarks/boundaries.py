"""Does despeckling help the next tool? A plain graph search finds two boundaries in raw, blurred and despeckled scans.

    python scripts/benchmarks/boundaries.py [--duke FOLDER] [--model MODEL]

Simulated volumes have true boundaries. For a Duke case, the same search on its averaged scan stands in for them.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import duke_cases, print_table
from scipy.ndimage import gaussian_filter, minimum_filter1d
from scipy.stats import ttest_rel

from oct_despeckle import denoise
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.simulation.volumes import simulate

BOUNDARIES = {"inner limiting membrane": "rnfl", "ellipsoid zone": "ez"}
#: In rows: how far the membrane may lie from the first bright pixel, and the least depth of the zone below it.
NEAR_SURFACE, THINNEST_RETINA = 12, 20
SHAPE, DISEASES = (9, 320, 256), ("healthy", "drusen", "cysts")
OURS = "despeckled"

#: Scans, of which the middle one is scored, and its two boundaries, (2, columns).
type Case = tuple[Array, Floats]


def cheapest_path(cost: Floats) -> Array:
    """The row in each column of the path of least cost that moves by at most one row a column."""
    totals = cost.T.copy()
    for column in range(1, len(totals)):
        totals[column] += minimum_filter1d(totals[column - 1], 3)
    path = [int(totals[-1].argmin())]
    for total in totals[-2::-1]:
        top = max(path[-1] - 1, 0)
        path.append(top + int(total[top : path[-1] + 2].argmin()))
    return np.array(path[::-1])


def find_boundaries(scan: Array) -> Array:
    """The steepest paths from dark to bright: one near the surface, and one well below it."""
    values, rows = scan.astype(float), np.arange(len(scan))[:, None]
    smooth = gaussian_filter(values, (3, 8))
    empty, bright = np.percentile(smooth, [10, 99])
    surface = (smooth > empty + (bright - empty) / 4).argmax(axis=0)
    cost, barred = -gaussian_filter(values, (1, 0), order=(1, 0)), bright - empty
    membrane = cheapest_path(cost + barred * (np.abs(rows - surface) > NEAR_SURFACE))
    return np.stack([membrane, cheapest_path(cost + barred * (rows < membrane + THINNEST_RETINA))])


def simulated(snr_db: int) -> Iterator[Case]:
    for seed, disease in enumerate(2 * DISEASES, 600):
        made = simulate(SHAPE, seed=seed, snr_db=snr_db, diseases={disease} - {"healthy"})
        yield made.noisy, np.stack([made.tops[layer][SHAPE[0] // 2] for layer in BOUNDARIES.values()])


def distance(scans: Array, true: Floats) -> Floats:
    """For each boundary, over the middle two thirds of the scan: real scans fade or leave the picture at their ends."""
    margin = scans.shape[2] // 6
    return np.abs(find_boundaries(scans[len(scans) // 2]) - true)[:, margin:-margin].mean(axis=1)


def compare(title: str, cases: list[Case], model: Path | None) -> list[dict[str, object]]:
    """The mean distance in pixels from the true boundary, and the paired two-tailed p beside ours."""
    methods: dict[str, Callable[[Array], Array]] = {
        "raw": lambda scans: scans,
        "blurred 1 x 2": lambda scans: gaussian_filter(scans.astype(float), (0, 1, 2)),
        "blurred 1.5 x 4": lambda scans: gaussian_filter(scans.astype(float), (0, 1.5, 4)),
        OURS: partial(denoise, model=model),
    }
    errors = {
        name: np.array([distance(method(scans), true) for scans, true in cases]) for name, method in methods.items()
    }

    def cell(name: str, boundary: int) -> str:
        own, ours = errors[name][:, boundary], errors[OURS][:, boundary]
        return f"{own.mean():.2f}" + ("" if name == OURS else f" (p = {ttest_rel(own, ours).pvalue:.1g})")

    return [
        {
            "error, pixels": f"{len(cases)} {title}",
            "boundary": boundary,
            **{name: cell(name, index) for name in methods},
        }
        for index, boundary in enumerate(BOUNDARIES)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duke", type=Path, help="the folder of cases")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    groups = {f"simulated volumes at {snr_db} dB": list(simulated(snr_db)) for snr_db in (16, 26)}
    if arguments.duke:
        groups["Duke scans"] = [(frames[2:3], find_boundaries(mean)) for frames, mean in duke_cases(arguments.duke)]
    print_table([row for title, cases in groups.items() for row in compare(title, cases, arguments.model)])


if __name__ == "__main__":
    main()
