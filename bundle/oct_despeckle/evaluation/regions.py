"""The rectangles on which SNR, CNR and ENL are measured: one of empty space, and some of even tissue."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.files.reading import blaming

HEIGHT, WIDTH, TISSUE_REGIONS = 10, 32, 4


@dataclass(frozen=True)
class Box:
    top: int
    left: int
    height: int
    width: int

    def __post_init__(self) -> None:
        for name, least in (("top", 0), ("left", 0), ("height", 2), ("width", 2)):
            check_number(name, getattr(self, name), least, 10**6)

    def of(self, scan: Floats) -> Floats:
        if self.top + self.height > scan.shape[0] or self.left + self.width > scan.shape[1]:
            raise InputError(f"the region {vars(self)} lies outside a scan of {scan.shape}")
        return scan[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass(frozen=True)
class Regions:
    background: Box
    foreground: tuple[Box, ...]


def read_regions(path: Path) -> Regions:
    with blaming(path):
        try:
            content = json.loads(path.read_bytes(), parse_float=lambda text: round(float(text)))
            if not content["foreground"]:
                raise InputError("foreground has no regions")
            return Regions(Box(**content["background"]), tuple(Box(**box) for box in content["foreground"]))
        except json.JSONDecodeError as error:
            raise InputError(f"not valid JSON ({error})") from error
        except (KeyError, TypeError) as error:
            raise InputError(
                "needs a background and a list of foreground, each with top, left, height, width"
            ) from error


def find_regions(raw: Floats) -> Regions:
    """From the raw scan alone, so that no method picks its own ground."""
    if raw.shape[0] < 4 * HEIGHT or raw.shape[1] < 2 * WIDTH:
        raise InputError(f"a scan of {raw.shape} is too small to find regions in; give --regions")

    def box_mean(image: Floats) -> Floats:
        """Indexed by a box's top left corner."""
        return uniform_filter(image, (HEIGHT, WIDTH))[HEIGHT // 2 : -HEIGHT // 2, WIDTH // 2 : -WIDTH // 2]

    filled = np.where(np.isnan(raw), np.nanmin(raw), raw)
    smooth = gaussian_filter(filled, (1.5, 4))
    level, blank = box_mean(smooth), box_mean((np.gradient(filled, axis=1) == 0).astype(float)) > 0.7
    unevenness = np.where(blank, np.inf, box_mean(smooth**2) - level**2)
    low, high = np.percentile(level[~blank] if not blank.all() else level, [2, 99])

    def evenest(allowed: Floats) -> Box:
        top, left = np.unravel_index(np.where(allowed, unevenness, np.inf).argmin(), level.shape)
        return Box(int(top), int(left), HEIGHT, WIDTH)

    tissue, strip = level >= low + 0.35 * (high - low), np.arange(level.shape[1]) * TISSUE_REGIONS // level.shape[1]
    parts = [tissue & ~blank & (strip == index) for index in range(TISSUE_REGIONS)]
    return Regions(
        evenest(level <= low + 0.1 * (high - low)),
        tuple(evenest(part) for part in parts if part.any()) or (evenest(tissue),),
    )
