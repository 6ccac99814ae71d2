"""Zeiss Cirrus .img, read only. It is bare bytes: the export's name gives the scan pattern and the eye."""

import re
from pathlib import Path

import numpy as np

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.content import FLOW
from oct_despeckle.files.registry import eye_in_name
from oct_despeckle.files.volume import NotBScans, Volume, check_size

DEPTH, DEPTH_MM = 1024, 2
#: The standard cubes as (scans, A-scans), and the length of their sides in millimetres.
CUBES = {(128, 512): 6, (200, 200): 6, (350, 350): 6, (245, 245): 3}
#: The few lines that are exported beside a cube or as a raster. Their names do not give their size.
LINES = [(4, 512), (10, 512)]


def _scan_pattern(path: Path) -> tuple[int, int]:
    size = path.stat().st_size
    check_size((size,))
    named = [(int(scans), int(width)) for width, scans in re.findall(r"(\d+)x(\d+)", path.name)]
    for scans, width in (*named, *CUBES, *LINES):
        if scans * width * DEPTH == size:
            return scans, width
    raise InputError(f"truncated, or not a Zeiss cube: {size:,} bytes fit no scan pattern, such as 512x128")


def _has_halved_rows(scans: Array) -> bool:
    """Lines of twice the width fill the same bytes. Read too narrow, a row is most like the next but one."""
    rows = scans.astype(np.float32)
    return bool(np.abs(rows[:, 1:] - rows[:, :-1]).mean() > 1.05 * np.abs(rows[:, 2:] - rows[:, :-2]).mean())


def read(path: Path) -> list[Volume]:
    if re.search(r"(?i)flow_?cube", path.name):
        raise NotBScans(FLOW)
    if any(path.with_suffix(suffix).is_file() for suffix in (".hdr", ".HDR")):
        raise InputError("half of an Analyze or NIfTI pair, which is unsupported; save the pair as one .nii file")
    scans, width = pattern = _scan_pattern(path)
    data = np.fromfile(path, np.uint8)
    # Exports differ in whether rows or A-scans are contiguous; only the right reading shows layers.
    readings = data.reshape(scans, DEPTH, width), data.reshape(scans, width, DEPTH).swapaxes(1, 2)
    array = max(readings, key=lambda reading: reading[:: scans // 8 + 1].mean(axis=(0, 2)).var())
    if pattern in LINES and _has_halved_rows(array):
        array = data.reshape(scans // 2, DEPTH, 2 * width)
    side = CUBES.get(pattern)
    spacing = (side / scans, DEPTH_MM / DEPTH, side / width) if side else ()
    # The bytes are upside down and mirrored.
    return [Volume(array[:, ::-1, ::-1], axes="sdw", spacing=spacing, laterality=eye_in_name(path))]
