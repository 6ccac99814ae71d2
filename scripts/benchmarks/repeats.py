"""Combining repeated frames, on simulated eyes that move by fractions of a pixel, sideways too.

python scripts/benchmarks/repeats.py [--model MODEL]
"""

import argparse
from pathlib import Path

import numpy as np
from common import print_table, psnr

from oct_despeckle import denoise
from oct_despeckle.align.repeats import combine_repeats
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.simulation.display import Display, quantiles
from oct_despeckle.simulation.optics import displace
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate

SHAPE, MARGIN = (320, 384), 24
EYES: tuple[tuple[str, list[str]], ...] = (
    ("fovea", []),
    ("fovea", ["drusen", "foci"]),
    ("fovea", ["cysts"]),
    ("nerve_head", []),
)
COUNTS = (1, 2, 3, 4, 5, 7, 10)
#: Standard deviations in pixels, from the first frame: in depth, of the tilt at the edges, and sideways.
MOTION = (4.0, 1.5, 6.0)


def acquire(seed: int, region: str, diseases: list[str]) -> tuple[Array, Floats]:
    """The frames, and the truth of the first."""
    rng, display, count = np.random.default_rng(seed), Display(), max(COUNTS)
    shown = simulate((1, SHAPE[0], SHAPE[1] + 2 * MARGIN), seed=seed, region=region, diseases=diseases).truth
    reflectivity = display.black + shown.repeat(count, axis=0) / 255 * (display.white - display.black)
    motion = rng.normal(0, MOTION, (count, 3)) * (np.arange(count) > 0)[:, None]
    down, tilt, right = motion.T[..., None, None]
    moved = displace(reflectivity, down + tilt * np.linspace(-1, 1, shown.shape[2]), right)[..., MARGIN:-MARGIN]
    noise = Speckle().draw(rng, moved.shape)
    return display.show(moved, noise).round().astype(np.uint8), display.truth(moved[0], quantiles(noise))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    model = parser.parse_args().model
    scores = np.zeros((len(COUNTS), 2))
    for seed, (region, diseases) in enumerate(EYES, 500):
        frames, truth = acquire(seed, region, diseases)
        for row, count in zip(scores, COUNTS, strict=True):
            mean = combine_repeats(frames[:count, None]).scans[0]
            row += np.array([psnr(mean, truth), psnr(denoise(mean, model=model), truth)]) / len(EYES)
    # The mean of n perfectly aligned frames has an nth of one frame's squared error.
    worth = 10 ** ((scores[:, 1] - scores[0, 0]) / 10)
    print_table(
        [
            {"frames": count, "registered mean, dB": mean, "despeckled, dB": ours, "worth, in frames": round(frames)}
            for count, (mean, ours), frames in zip(COUNTS, scores.tolist(), worth.tolist(), strict=True)
        ]
    )


if __name__ == "__main__":
    main()
