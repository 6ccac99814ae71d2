"""Registration and self-fusion as MONAI transforms, on float32 (scans, rows, columns) under the key "image"."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from monai.transforms import Transform

from oct_despeckle.align.fusion import WEIGHTS, fuse
from oct_despeckle.align.registration import METHODS, RegisteredScan, Warp, register
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError, check_number
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.locations import CONFIGS
from oct_despeckle.workers import MOST_WORKERS, count_workers, in_parallel

#: The radius, weights and registration that the command uses too.
DEFAULTS = json.loads((CONFIGS / "fuse.json").read_bytes())


def _each_scan(work: Callable[[int], Any], volume: Array, method: str | None = None) -> Iterator[Any]:
    """`work` for every scan's index, on several cores. greedy spreads over them by itself."""
    workers = 1 if method == "greedy" else count_workers(len(volume), volume[0].size)
    return in_parallel(work, range(len(volume)), workers)


class RegisterNeighboursd(Transform):
    """Adds "warps": for each scan, the warps of its usable neighbours within `radius`. End scans have fewer."""

    def __init__(self, *, radius: int = DEFAULTS["radius"], method: str = DEFAULTS["registration"]) -> None:
        check_number("radius", radius, 1, 50)
        if method not in METHODS:
            raise InputError(f"registration must be one of {', '.join(METHODS)}, not {method!r}")
        if method == "greedy" and not find_spec("picsl_greedy"):
            raise InputError("registration with greedy needs the `greedy` extra")
        self.radius, self.method = radius, method

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        volume = data["image"]
        around = partial(self.around, self.window(volume.__getitem__), count=len(volume))
        return {**data, "warps": list(_each_scan(around, volume, self.method))}

    def window(self, pixels: Callable[[int], Floats]) -> Callable[[int], RegisteredScan]:
        """Remembers the scans around the current one, and forgets the rest."""
        return lru_cache(maxsize=4 * self.radius + 2 * MOST_WORKERS)(lambda index: RegisteredScan(pixels(index)))

    def around(self, scan: Callable[[int], RegisteredScan], index: int, count: int) -> dict[int, Warp]:
        nearest_first = (index + side * distance for distance in range(1, self.radius + 1) for side in (-1, 1))
        return register(scan(index), {other: scan(other) for other in nearest_first if 0 <= other < count}, self.method)


class SelfFused(Transform):
    """Adds "label": each scan fused with the neighbours in "warps"."""

    def __init__(self, *, weights: str = DEFAULTS["weights"], include_target: bool = True) -> None:
        if weights not in WEIGHTS:
            raise InputError(f"weights must be one of {', '.join(WEIGHTS)}, not {weights!r}")
        self.weights, self.include_target = weights, include_target

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pixels = data["image"].__getitem__
        fused = _each_scan(lambda index: self.one(pixels, index, data["warps"][index]), data["image"])
        return {**data, "label": np.stack(list(fused))}

    def one(self, pixels: Callable[[int], Floats], index: int, warps: dict[int, Warp]) -> Floats:
        atlases = np.stack([pixels(index), *(warp.apply(pixels(other)) for other, warp in warps.items())])
        return fuse(atlases, self.weights, include_target=self.include_target)


def fuse_volume(
    volume: Array,
    *,
    radius: int,
    weights: str,
    registration: str,
    scale: str = "auto",
    progress: Callable[[int], object] | None = None,
) -> Array:
    """Both transforms, a few scans at a time, on any dtype and grey scale."""
    aligner, fusion = RegisterNeighboursd(radius=radius, method=registration), SelfFused(weights=weights)
    fitted, result = fit_scale(volume, scale), np.empty_like(volume, subok=False)
    scan = aligner.window(lambda index: fitted.to_unit(volume[index]))

    def work(index: int) -> None:
        warps = aligner.around(scan, index, len(volume))
        fused = fusion.one(lambda other: scan(other).pixels, index, warps)
        result[index] = fitted.restore(fused, volume[index]) if warps else volume[index]

    for _ in _each_scan(work, volume, registration):
        if progress:
            progress(1)
    return result
