"""Self-fusion beside the paper's, on simulated 450 x 900 scans with eye motion. Needs the `greedy` extra."""

from functools import partial

import numpy as np
from common import print_table, psnr, timed

from oct_despeckle import self_fuse
from oct_despeckle.align.fusion import fuse
from oct_despeckle.align.registration import RegisteredScan, Warp, greedy
from oct_despeckle.align.transforms import RegisterNeighboursd, SelfFused
from oct_despeckle.arrays import Floats
from oct_despeckle.evaluation.metrics import lesion_grid, share_kept
from oct_despeckle.simulation.volumes import simulate

MIDDLE = 3
VOLUMES = [
    {"seed": 11, "diseases": ["drusen", "foci"]},
    {"seed": 12, "region": "nerve_head"},
    {"seed": 13, "spacing_um": 40},
]


def ours(scans: Floats, weights: str) -> Floats:
    aligner = RegisterNeighboursd()
    warps = aligner.around(aligner.window(scans.__getitem__), MIDDLE, len(scans))
    return SelfFused(weights=weights).one(scans.__getitem__, MIDDLE, warps)


def six_greedy_registrations(scans: Floats) -> Floats:
    target, no_shift = RegisteredScan(scans[MIDDLE]), np.zeros(scans.shape[2], np.float32)
    return np.stack(
        [scans[MIDDLE], *(Warp(greedy(target, scan), no_shift).apply(scan) for scan in np.delete(scans, MIDDLE, 0))]
    )


def main() -> None:
    made = [simulate((7, 450, 900), motion_px=3, **settings) for settings in VOLUMES]  # type: ignore[arg-type]
    volumes, lesions = [one.noisy.astype(np.float32) for one in made], lesion_grid((450, 900), 80, 2)
    marked = volumes[0].copy()
    marked[MIDDLE] += lesions
    methods = {
        f"ITK demons, {weights} weights": (partial(ours, weights=weights), lambda x: x)
        for weights in ("patch", "mean", "joint")
    }
    methods["greedy, joint weights (only the registrations are timed)"] = (
        six_greedy_registrations,
        partial(fuse, weights="joint"),
    )  # type: ignore[assignment]
    rows = []
    for name, (work, finish) in methods.items():
        runs = [timed(partial(work, scans)) for scans in volumes]
        fused = [finish(result) for result, _ in runs]
        rows.append(
            {
                "method": name,
                "ms a scan": round(1000 * float(np.median([seconds for _, seconds in runs]))),
                "PSNR, dB": float(
                    np.mean([psnr(scan, one.truth[MIDDLE]) for scan, one in zip(fused, made, strict=True)])
                ),
                "one-scan lesion kept": share_kept(finish(work(marked)) - fused[0], lesions),
            }
        )
    print_table(rows)
    volume = simulate((32, 450, 900), motion_px=3, seed=14).noisy
    _, seconds = timed(partial(self_fuse, volume))
    print(f"`self_fuse` on a volume, using every core as greedy does: {1000 * seconds / len(volume):.0f} ms a scan")


if __name__ == "__main__":
    main()
