"""Bioptigen's .oct, read only, through oct-converter's description of the format."""

from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import eye_in_name, header_text
from oct_despeckle.files.volume import Volume, check_size

#: Scan types: one line, however often, and a raster.
LINE, RASTER = 0, 1


def _check_maker(path: Path) -> None:
    """Three makers use this extension. Thorlabs' is a zip archive, and Optovue's has no header."""
    start = header_text(path)[:32]
    if start.startswith("PK"):
        raise InputError("a Thorlabs .oct, which is unsupported; export its intensity from ThorImage as TIFF")
    if "FRAMEHEADER" not in start:
        raise InputError("no Bioptigen header, so perhaps Optovue's .oct, which is unsupported; export DICOM or PNG")


def read(path: Path) -> list[Volume]:
    _check_maker(path)

    from oct_converter.readers.binary_structs import boct_binary

    # oct-converter's reader fills a cut-off frame with copies of its start, so the pixels are read here.
    header = boct_binary.bioptigen_oct_header_struct.parse_file(str(path))
    frames, width, depth = header.framecount.value, header.linecount.value, header.linelength.value
    check_size((frames, width, depth))
    offsets = [frame.image.offset for frame in boct_binary.bioptigen_file_structure.parse_file(str(path)).data]
    array = np.stack([np.fromfile(path, "<u2", width * depth, offset=at).reshape(width, depth).T for at in offsets])
    kind, scans, repeats = header.scantype.value, header.scans.value, header.frames.value
    is_whole = scans * repeats == frames
    places = np.arange(frames)[:, None] // repeats if is_whole and kind == RASTER else None
    return [
        Volume(
            array,
            axes="sdw",
            spacing=(None, header.scandepth.value / depth or None, header.scanlength.value / width or None),
            laterality=eye_in_name(path),
            positions=None if places is None else places * header.elscanlength.value / scans,
            repeat_count=frames if kind == LINE else repeats if is_whole else 1,
        )
    ]
