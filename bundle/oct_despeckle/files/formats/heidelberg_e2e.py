"""Heidelberg's .e2e, read only. Values are linear intensity, and invalid pixels become NaN."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
from oct_converter.readers.binary_structs import e2e_binary as layout
from scipy.ndimage import affine_transform

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import NotBScans, Volume, check_size

IMAGE, SCAN_METADATA, REGISTRATION, SERIES_EYE, EYE = 0x40000000, 10004, 10012, 3, 11
#: The byte of each kind of chunk that names the eye.
EYE_AT = {SERIES_EYE: 4, EYE: 14}
#: Every chunk starts with this.
CHUNK_MARK = b"MDbData\0"


@dataclass
class Series:
    """Scans and their registrations, by slice number."""

    scans: dict[int, Floats] = field(default_factory=dict)
    registrations: dict[int, Floats] = field(default_factory=dict)
    depth_mm: float | None = None
    eye: str = ""


def _decode(words: Array) -> Floats:
    """An unsigned float with 6 bits of exponent and 10 of mantissa; all ones marks an invalid pixel.

    oct-converter's own table reads the mantissa's bits backwards.
    """
    values = np.ldexp(1 + (words & 1023).astype(np.float32) / 1024, (words >> 10).astype(np.int32) - 63)
    return np.where(words == 0xFFFF, np.float32("nan"), values)


class Incomplete(InputError):
    """The directory points beyond the file's end."""


def _listed_chunks(content: mmap) -> Iterator[int]:
    """Where each chunk that the directories list starts."""
    origin = 64 if content[:21] == b"E2EMultipleVolumeFile" else 0

    def parse(structure: Any, offset: int) -> Any:
        if origin + offset + structure.sizeof() > len(content):
            raise Incomplete(f"incomplete: its directory points to byte {offset:,}, and the file has {len(content):,}")
        content.seek(origin + offset)
        return structure.parse_stream(content)

    if parse(layout.header_structure, 0).magic1 != "CMDb":
        raise InputError("not a Heidelberg .e2e file")
    position, seen = parse(layout.main_directory_structure, 36).current, {0}
    while position not in seen:
        seen.add(position)
        directory = parse(layout.main_directory_structure, position)
        for index in range(directory.num_entries):
            entry = parse(layout.sub_directory_structure, position + 52 + 44 * index)
            if entry.start > entry.pos and entry.type in (IMAGE, SCAN_METADATA, REGISTRATION, SERIES_EYE, EYE):
                parse(layout.chunk_structure, entry.start)
                yield origin + entry.start
        position = directory.prev


def _marked_chunks(content: mmap) -> list[int]:
    """Where each whole chunk starts, in a file that was trimmed on purpose and so has no directory.

    An interrupted copy ends inside a chunk, and gives none.
    """
    header = layout.chunk_structure.sizeof()
    starts = [match.start() for match in re.finditer(CHUNK_MARK, content)]
    whole = [
        start
        for start, end in pairwise([*starts, len(content)])
        if end - start >= header and end - start == header + layout.chunk_structure.parse(content[start:end]).size
    ]
    return whole if whole[-1:] == starts[-1:] else []


def _registered(scan: Floats, registration: Floats | None) -> Floats:
    """The scan where the device shows it. Pixels move whole, since interpolating would blur some scans' speckle.

    The chunk's floats map the shown scan to the stored one about its centre, as LibOctData and OCT-Converter read them.
    """
    if registration is None:
        return scan
    stretch, across, shear, down = registration[[1, 3, 7, 9]].astype(np.float64)
    if not np.isfinite([stretch, across, shear, down]).all():
        raise InputError("damaged: a scan's registration is not a number")
    matrix, centre = np.array([[1, np.tan(shear)], [0, stretch or 1]]), np.array(scan.shape) / 2
    offset = centre + np.array([down, across]) - matrix @ centre
    return affine_transform(scan, matrix, offset, order=0, mode="grid-constant", cval=np.nan)


def _volume(series: Series) -> Volume:
    scans = [_registered(series.scans[key], series.registrations.get(key)) for key in sorted(series.scans)]
    array = np.stack(scans) if len(scans) > 1 else scans[0]
    axes, spacing = "sdw"[-array.ndim :], (None, series.depth_mm, None)[-array.ndim :]
    return Volume(array, axes=axes, spacing=spacing, laterality=series.eye, scale="linear")


def _volumes(content: mmap, starts: list[int]) -> list[Volume]:
    found: dict[tuple[int, ...], Series] = defaultdict(Series)
    for start in starts:
        content.seek(start)
        chunk = layout.chunk_structure.parse_stream(content)
        series = found[chunk.patient_db_id, chunk.study_id, chunk.series_id]
        if chunk.type == IMAGE and chunk.ind == 1:  # the others are fundus images
            image = layout.image_structure.parse_stream(content)
            check_size((image.height, image.width))
            words = np.frombuffer(content.read(2 * image.height * image.width), "<u2")
            series.scans[chunk.slice_id] = _decode(words.reshape(image.height, image.width))
        elif chunk.type == SCAN_METADATA:
            series.depth_mm = layout.bscan_metadata.parse_stream(content).scaley or None
        elif chunk.type == REGISTRATION:
            series.registrations[chunk.slice_id] = np.frombuffer(content.read(40), "<f4")
        elif chunk.type in EYE_AT and (eye := content.read(15)[EYE_AT[chunk.type]]) in b"LR":
            series.eye = chr(eye)
    return [_volume(found[key]) for key in sorted(found) if found[key].scans]


def _trimmed(volume: Volume) -> Volume:
    """A lone scan is whole. Of a volume, nothing says which scans are gone."""
    note = "the file was trimmed and has no directory, so scans may be missing"
    return volume.doubting(note) if "s" in volume.axes else volume.noting(note)


def read(path: Path) -> list[Volume]:
    check_size((path.stat().st_size // 2,))
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        try:
            volumes = _volumes(content, list(_listed_chunks(content)))
        except Incomplete:
            if not (volumes := [_trimmed(volume) for volume in _volumes(content, _marked_chunks(content))]):
                raise
    if not volumes:
        raise NotBScans("holds no B-scans")
    return volumes
