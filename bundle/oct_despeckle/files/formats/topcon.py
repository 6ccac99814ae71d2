"""Topcon's .fda and .fds, read only, through oct-converter."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from oct_converter.readers import fda, fds
from oct_converter.readers.binary_structs import fda_binary, fds_binary

from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import header_text
from oct_despeckle.files.volume import NotBScans, Volume, check_size

# These readers call `np.fromstring` on bytes, which NumPy 2.3 removed. They alone get a NumPy that still can, and a
# `print` that keeps their remarks off the terminal.
for _module in (fda, fds):
    _module.np = SimpleNamespace(**{**vars(np), "fromstring": np.frombuffer})
    _module.print = lambda *_: None


def read(path: Path) -> list[Volume]:
    marker = header_text(path)[:7]  # the two kinds are often named for each other
    if not marker.startswith("FOCT"):
        raise InputError("not a Topcon .fda or .fds file")
    is_fda = marker != "FOCTFDS"
    try:
        reader, layout = (fda.FDA(path), fda_binary) if is_fda else (fds.FDS(path), fds_binary)
    except IndexError as error:
        raise InputError("truncated: its list of chunks has no end") from error
    chunk = b"@IMG_JPEG" if is_fda else b"@IMG_SCAN_03"
    if chunk in reader.chunk_dict:
        with path.open("rb") as file:
            file.seek(reader.chunk_dict[chunk][0])
            header = layout.oct_header.parse_stream(file)
            shape = (header.number_slices, header.height, header.width)
            check_size(shape)
            scans = (
                reader.read_oct_data_chunk()[0] if is_fda else np.fromfile(file, "<u2", np.prod(shape)).reshape(shape)
            )
    elif is_fda and b"@IMG_MOT_COMP_03" in reader.chunk_dict:
        scans, header = reader.read_oct_data_chunk()
    else:
        raise NotBScans("holds no B-scans")
    across, apart, down = reader.read_scan_params(header) or (None, None, None)
    captures = [reader.read_any_info_and_make_dict(name) for name in (b"@CAPTURE_INFO_02", b"@CAPTURE_INFO")]
    eye = next((capture["eye"] for capture in captures if capture), None)
    array = np.asarray(scans)
    array = array[0] if len(array) == 1 else array
    spacing = tuple(step or None for step in (apart, down, across))[-array.ndim :]
    return [
        Volume(array, axes="sdw"[-array.ndim :], spacing=spacing, laterality={0: "R", 1: "L", None: ""}.get(eye, ""))
    ]
