"""Heidelberg's .vol and .e2e, read only. Values are linear intensity, and invalid pixels become NaN."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oct_despeckle.arrays import Array, Floats
from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import NotBScans, Volume, check_size

IMAGE, SCAN_METADATA, SERIES_EYE, EYE = 0x40000000, 10004, 3, 11


def _volume(scans: list[Floats], spacing: tuple[float | None, ...], laterality: str) -> Volume:
    array = np.stack(scans) if len(scans) > 1 else scans[0]
    return Volume(
        array, axes="sdw"[-array.ndim :], spacing=spacing[-array.ndim :], laterality=laterality, scale="linear"
    )


def _read_vol(path: Path) -> Volume:
    from eyepy.io.he.vol_reader import vol_format  # eyepy's own volume class refuses circle and radial scans

    with path.open("rb") as file:
        magic, *shape = struct.unpack("<12s3I", file.read(24))
    if not magic.startswith((b"HSF-OCT", b"ep-v")):
        raise InputError("not a Heidelberg .vol file")
    check_size(tuple(shape))
    parsed = vol_format.parse_file(str(path))
    scans = [np.where(scan.data > 1e37, np.float32("nan"), scan.data) for scan in parsed.bscans]
    spacing = (parsed.distance or None, parsed.scale_y, parsed.scale_x)
    return _volume(scans, spacing, {"OD": "R", "OS": "L"}.get(parsed.scan_position, ""))


def _decode(words: Array) -> Floats:
    """An unsigned float with 6 bits of exponent and 10 of mantissa; all ones marks an invalid pixel.

    oct-converter's own table reads the mantissa's bits backwards.
    """
    values = np.ldexp(1 + (words & 1023).astype(np.float32) / 1024, (words >> 10).astype(np.int32) - 63)
    return np.where(words == 0xFFFF, np.float32("nan"), values)


def _chunks(file: BinaryIO, size: int, layout: Any) -> Iterator[Any]:
    """Each chunk that the directories list, with the file standing at its content."""
    origin = 64 if file.read(21) == b"E2EMultipleVolumeFile" else 0

    def parse(structure: Any, offset: int) -> Any:
        if origin + offset + structure.sizeof() > size:
            raise InputError(f"incomplete: its directory points to byte {offset:,}, and the file has {size:,}")
        file.seek(origin + offset)
        return structure.parse_stream(file)

    if parse(layout.header_structure, 0).magic1 != "CMDb":
        raise InputError("not a Heidelberg .e2e file")
    position, seen = parse(layout.main_directory_structure, 36).current, {0}
    while position not in seen:
        seen.add(position)
        directory = parse(layout.main_directory_structure, position)
        for index in range(directory.num_entries):
            entry = parse(layout.sub_directory_structure, position + 52 + 44 * index)
            if entry.start > entry.pos and entry.type in (IMAGE, SCAN_METADATA, SERIES_EYE, EYE):
                yield parse(layout.chunk_structure, entry.start)
        position = directory.prev


def _read_e2e(path: Path) -> list[Volume]:
    from oct_converter.readers.binary_structs import e2e_binary as layout

    scans: dict[tuple[int, ...], dict[int, Floats]] = defaultdict(dict)
    eyes: dict[tuple[int, ...], str] = {}
    depth_mm: dict[tuple[int, ...], float] = {}
    size = path.stat().st_size
    check_size((size // 2,))
    with path.open("rb") as file:
        for chunk in _chunks(file, size, layout):
            series = (chunk.patient_db_id, chunk.study_id, chunk.series_id)
            if chunk.type == IMAGE and chunk.ind == 1:  # the others are fundus images
                image = layout.image_structure.parse_stream(file)
                check_size((image.height, image.width))
                words = np.frombuffer(file.read(2 * image.height * image.width), "<u2")
                scans[series][chunk.slice_id] = _decode(words.reshape(image.height, image.width))
            elif chunk.type == SCAN_METADATA:
                depth_mm[series] = layout.bscan_metadata.parse_stream(file).scaley
            elif (
                chunk.type in (SERIES_EYE, EYE)
                and (eye := file.read(15)[4 if chunk.type == SERIES_EYE else 14]) in b"LR"
            ):
                eyes[series] = chr(eye)
    if not scans:
        raise NotBScans("holds no B-scans")
    return [
        _volume([found[key] for key in sorted(found)], (None, depth_mm.get(series), None), eyes.get(series, ""))
        for series, found in sorted(scans.items())
    ]


def read(path: Path) -> list[Volume]:
    return [_read_vol(path)] if path.suffix.lower() == ".vol" else _read_e2e(path)
