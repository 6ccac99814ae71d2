"""Heidelberg's .vol. Values are linear intensity, and invalid pixels become NaN.

It is written only from a .vol, as a copy in which the scans' valid pixels alone differ.
"""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oct_despeckle.arrays import Floats
from oct_despeckle.errors import InputError
from oct_despeckle.files.geometry import unevenness
from oct_despeckle.files.volume import INVALID_ABOVE, Volume, check_size

HEADER_BYTES = 2048
#: Where the header names the patient and the visit, in whatever encoding the clinic uses. eyepy insists on ASCII.
PATIENT = slice(104, HEADER_BYTES)
#: The largest float marks a pixel without a measurement.
INVALID = np.finfo(np.float32).max
#: The scan patterns whose scans are not parallel: a circle and a star.
NOT_RASTERS = (2, 5)


@dataclass(frozen=True)
class Header:
    """The whole file, the shape of its scans, where the first one's pixels start, and how far on the next one's do."""

    content: bytes
    shape: tuple[int, int, int]
    start: int
    stride: int

    def pixels(self, content: bytes | bytearray) -> Floats:
        """A view of the scans in a file that is laid out as this one is."""
        return np.ndarray(self.shape, "<f4", content, self.start, (self.stride, 4 * self.shape[2], 4))


def read(path: Path) -> list[Volume]:
    with path.open("rb") as file:
        magic, width, count, depth = struct.unpack("<12s3I", file.read(24))
    if not magic.startswith((b"HSF-OCT", b"ep-v")):
        raise InputError("not a Heidelberg .vol file")
    check_size((count, depth, width))

    from eyepy.io.he.vol_reader import vol_format  # eyepy's own volume class refuses circle and radial scans

    content = path.read_bytes()
    parsed = vol_format.parse(content[: PATIENT.start].ljust(PATIENT.stop, b"\0") + content[PATIENT.stop :])
    if not count:
        raise InputError("holds no pixels")
    scan_header = parsed.bscans[0].bscan_hdr_size
    start = HEADER_BYTES + parsed.size_x_slo * parsed.size_y_slo + scan_header
    header = Header(content, (count, depth, width), start, scan_header + 4 * depth * width)
    stored = header.pixels(content)[slice(None) if count > 1 else 0]
    is_raster = parsed.scan_pattern not in NOT_RASTERS
    middles = np.array([(scan.start_x + scan.end_x, scan.start_y + scan.end_y) for scan in parsed.bscans]) / 2
    uneven = unevenness(middles) if is_raster else ""
    spacing = (parsed.distance if is_raster else None, parsed.scale_y, parsed.scale_x)
    return [
        Volume(
            np.where(stored > INVALID_ABOVE, np.float32("nan"), stored),
            axes="sdw"[-stored.ndim :],
            spacing=tuple(step or None for step in spacing[-stored.ndim :]),
            header=header,
            laterality={"OD": "R", "OS": "L"}.get(parsed.scan_position, ""),
            scale="linear",
            notes=(f"{uneven}, though the header states {parsed.distance:.3g} mm",) if uneven else (),
        )
    ]


def write(path: Path, volume: Volume) -> None:
    header, scans = volume.header, volume.frames[0]
    if not header:
        raise InputError("a .vol can only be written from a .vol, whose header it keeps; use .nii or .tif")
    if volume.frames.shape[0] * len(scans) != header.shape[0] or scans.shape[1:] != header.shape[1:]:
        raise InputError("a .vol keeps all of its scans at their size, so combined ones need .nii or .tif")
    if scans.dtype.kind != "f":
        raise InputError("a .vol holds linear intensity, not the grey levels of --display")
    content = bytearray(header.content)
    for stored, scan in zip(header.pixels(content), volume.frames.reshape(header.shape), strict=True):
        np.copyto(stored, np.where(np.isnan(scan), INVALID, scan), where=stored <= INVALID_ABOVE)
    path.write_bytes(content)
