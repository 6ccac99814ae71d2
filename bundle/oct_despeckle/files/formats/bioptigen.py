"""Bioptigen's .oct, read only, through oct-converter's description of the format."""

from pathlib import Path

import numpy as np
from oct_converter.readers.binary_structs import boct_binary

from oct_despeckle.files.registry import eye_in_name
from oct_despeckle.files.volume import Volume, check_size


def read(path: Path) -> list[Volume]:
    # oct-converter's reader fills a cut-off frame with copies of its start, so the pixels are read here.
    header = boct_binary.bioptigen_oct_header_struct.parse_file(str(path))
    frames, width, depth = header.framecount.value, header.linecount.value, header.linelength.value
    check_size((frames, width, depth))
    offsets = [frame.image.offset for frame in boct_binary.bioptigen_file_structure.parse_file(str(path)).data]
    array = np.stack([np.fromfile(path, "<u2", width * depth, offset=at).reshape(width, depth).T for at in offsets])
    scans = header.scans.value
    apart = header.elscanlength.value / scans if header.scantype.value == 1 and scans == frames else None
    spacing = (apart or None, header.scandepth.value / depth or None, header.scanlength.value / width or None)
    return [Volume(array, axes="sdw", spacing=spacing, laterality=eye_in_name(path))]
