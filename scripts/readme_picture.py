"""Draws docs/before-after.png: a simulated B-scan, and the nerve-fibre layer en face, before and after."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from oct_despeckle import denoise
from oct_despeckle.arrays import Array
from oct_despeckle.simulation.volumes import simulate

SCANS, ROWS, COLUMNS = 200, 260, 400
#: The slab's rows under the retina's surface, and the grey levels that its picture spans.
SLAB, SLAB_WINDOW = (1, 2, 3, 4), (90, 200)


def panel(volume: Array, surface: Array, title: str) -> Array:
    slab = np.mean([np.take_along_axis(volume, surface[:, None] + depth, axis=1)[:, 0] for depth in SLAB], axis=0)
    pixels = np.vstack([volume[SCANS // 2], np.full((4, COLUMNS), 255), np.interp(slab, SLAB_WINDOW, (0, 255))])
    picture = Image.fromarray(pixels.astype(np.uint8))
    for text, top in ((title, 4), ("en face", ROWS + 8)):
        ImageDraw.Draw(picture).text((6, top), text, fill=255, font_size=14, stroke_width=2, stroke_fill=0)
    return np.asarray(picture)


def main() -> None:
    made = simulate((SCANS, ROWS, COLUMNS), seed=0, diseases=["drusen"], spacing_um=12.5)
    surface = made.tops["rnfl"].round().astype(int)
    volumes = {"raw": made.noisy, "despeckled": denoise(made.noisy), "truth": made.truth}
    panels = [
        np.pad(panel(volume, surface, title), ((0, 0), (2, 2)), constant_values=255)
        for title, volume in volumes.items()
    ]
    Image.fromarray(np.hstack(panels)).save(Path(__file__).parents[1] / "docs/before-after.png", optimize=True)


if __name__ == "__main__":
    main()
