"""Peers that need no training. Each takes a volume (scans, rows, columns) and a setting, and gives its middle scan.

BM3D and BM4D are in the `benchmark` extra, and are licensed for non-commercial use only.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from common import psnr
from scipy.ndimage import gaussian_filter
from skimage.restoration import denoise_nl_means

from oct_despeckle.align.transforms import RegisterNeighboursd, SelfFused
from oct_despeckle.arrays import Floats
from oct_despeckle.intensity.noise import estimate_noise


def middle(volume: Floats) -> Floats:
    return volume[len(volume) // 2]


def blur(volume: Floats, sigmas: tuple[float, float]) -> Floats:
    return gaussian_filter(middle(volume), sigmas)


def non_local_means(volume: Floats, setting: tuple[int, float]) -> Floats:
    (patch, strength), sigma = setting, estimate_noise(middle(volume))
    return denoise_nl_means(middle(volume), patch, 11, strength * sigma, sigma=sigma, preserve_range=True)


def bm3d(volume: Floats, strength: float) -> Floats:
    import bm3d

    return 255 * bm3d.bm3d(middle(volume) / 255, strength * estimate_noise(middle(volume)) / 255)


def bm4d(volume: Floats, strength: float) -> Floats:
    import bm4d

    return 255 * bm4d.bm4d(volume.T / 255, strength * estimate_noise(middle(volume)) / 255).T[len(volume) // 2]


def fusion(volume: Floats, radius: int, weights: str = "patch") -> Floats:
    aligner, index = RegisterNeighboursd(radius=radius), len(volume) // 2
    warps = aligner.around(aligner.window(volume.__getitem__), index, len(volume))
    return SelfFused(weights=weights).one(volume.__getitem__, index, warps)


#: Each peer, and the settings that `tune` tries.
PEERS: dict[str, tuple[Callable[[Floats, Any], Floats], Sequence[Any]]] = {
    "Gaussian blur": (blur, list(product((0.7, 1, 1.4, 2, 2.8), (2, 2.8, 4, 5.6, 8)))),
    "non-local means": (non_local_means, list(product((7, 11, 15, 21), (0.3, 0.37, 0.45, 0.6)))),
    "BM3D": (bm3d, (1, 1.2, 1.4, 1.7, 2)),
    "BM4D": (bm4d, (0.8, 1, 1.25, 1.6, 2)),
    "registered mean": (lambda volume, radius: fusion(volume, radius, "mean"), (1, 2, 3)),
    "self-fusion": (fusion, (1, 2, 3)),
}


def tune(name: str, volume: Floats, truth: Floats) -> Any:
    """The setting with the best PSNR against the middle scan's `truth`."""
    peer, settings = PEERS[name]
    return max(settings, key=lambda setting: psnr(peer(volume, setting), truth))
