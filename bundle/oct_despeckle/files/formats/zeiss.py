"""Zeiss Cirrus .img, read only. It is bare bytes: the export's name gives the scan pattern and the eye."""

import re
from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError
from oct_despeckle.files.axes import profile_strength
from oct_despeckle.files.registry import eye_in_name
from oct_despeckle.files.volume import Volume, check_size

DEPTH = 1024
#: The standard cubes, as (scans, A-scans). Each covers 6 x 6 mm, and 2 mm in depth.
CUBES = [(128, 512), (200, 200)]


def read(path: Path) -> list[Volume]:
    size = path.stat().st_size
    check_size((size,))
    named = [(int(scans), int(width)) for width, scans in re.findall(r"(\d+)x(\d+)", path.name)]
    fitting = [(scans, width) for scans, width in named + CUBES if scans * width * DEPTH == size]
    if not fitting:
        raise InputError(f"truncated, or not a Zeiss cube: {size:,} bytes fit no scan pattern, such as 512x128")
    scans, width = fitting[0]
    data = np.fromfile(path, np.uint8)
    # Exports differ in whether rows or A-scans are contiguous; only the right reading shows layers.
    readings = data.reshape(scans, DEPTH, width), data.reshape(scans, width, DEPTH).swapaxes(1, 2)
    array = max(readings, key=lambda reading: profile_strength(reading[scans // 2], 0))
    spacing = (6 / scans, 2 / DEPTH, 6 / width) if (scans, width) in CUBES else ()
    return [Volume(array, axes="sdw", spacing=spacing, laterality=eye_in_name(path))]
