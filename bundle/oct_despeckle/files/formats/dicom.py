"""DICOM Ophthalmic Tomography, through pydicom: multi-frame or a file per scan, compressed or not."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.errors import InvalidDicomError

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.colour import to_grey
from oct_despeckle.files.content import FLOW, says_flow
from oct_despeckle.files.formats.dicom_objects import derive, forget_grey_scale, new_object, state_spacing
from oct_despeckle.files.formats.dicom_pixels import SCRAMBLED, decode, is_by_zeiss
from oct_despeckle.files.volume import NotBScans, Spacing, Volume, check_size

#: Zeiss's raw objects keep their scans in this private group.
ZEISS_SCANS = 0x0407


@contextmanager
def _quietly() -> Iterator[None]:
    """pydicom's warnings quote patient details, and it logs a traceback for each decoder that fails."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    loggers = [logging.getLogger(name) for name in ("pydicom", "pydicom.pixels.decoders.base")]
    for logger in loggers:
        logger.addFilter(drop)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


def _check_kind(header: Any) -> None:
    """The class of the object says what it is. En-face images, analyses and screen captures share OCT's modality."""
    kind = uid.UID(header.get("SOPClassUID") or "")
    is_oct = header.get("Modality") in ("OPT", "OCT")
    is_raw = "Rows" not in header and (kind.is_private or kind == uid.RawDataStorage)
    if is_raw and is_by_zeiss(header) and (is_oct or len(header.group_dataset(ZEISS_SCANS))):
        raise InputError(SCRAMBLED)
    if kind == uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage:
        raise NotBScans(f"a B-scan volume analysis: {FLOW}")
    if kind != uid.OphthalmicTomographyImageStorage and not (kind.is_private and is_oct and "Rows" in header):
        name = "" if kind.is_private else kind.name.removesuffix(" Storage")
        raise NotBScans(f"DICOM, but not Ophthalmic Tomography{name and f' ({name})'}")
    if says_flow(str(header.get("ImageType"))) or says_flow(str(header.get("SeriesDescription")), by_protocol=True):
        raise NotBScans(FLOW)


def read_header(path: Path) -> Any:
    """Everything but the pixels, of a file that holds B-scans."""
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True)
    except InvalidDicomError as error:
        raise InputError("not a DICOM file") from error
    if "SOPClassUID" not in header and header.file_meta.get("MediaStorageSOPClassUID") != "1.2.840.10008.1.3.10":
        raise InputError("truncated: its header is incomplete")
    _check_kind(header)
    return header


def _frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def place_in_series(path: Path) -> tuple[str, tuple[int, int]] | None:
    """The series that a single-frame file belongs to and its place there, or None for a multi-frame file."""
    with _quietly():
        header = read_header(path)
        if _frames(header) > 1:
            return None
        place = int(header.get("InstanceNumber") or 0), int(header.get("InConcatenationNumber") or 0)
        return f"{header.get('SeriesInstanceUID')} {header.Rows} {header.Columns} {_laterality(header)}", place


def _group(header: Any, name: str, frame: int = 0) -> Any:
    """A functional group's item, shared or for this frame."""
    for groups, index in (("SharedFunctionalGroupsSequence", 0), ("PerFrameFunctionalGroupsSequence", frame)):
        if len(items := header.get(groups, [])) > index and items[index].get(name):
            return items[index].get(name)[0]
    return None


def _laterality(header: Any) -> str:
    side = header.get("ImageLaterality") or header.get("Laterality")
    side = side or (_group(header, "FrameAnatomySequence") or {}).get("FrameLaterality")
    return side if side in ("L", "R") else ""


def _spacing(header: Any) -> Spacing:
    """(scan, row, column) in millimetres. The thickness may be the beam's width, so positions will overrule it."""
    measures = _group(header, "PixelMeasuresSequence") or header
    down, across = measures.get("PixelSpacing") or (None, None)
    scan = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    return tuple(float(step) if step else None for step in (scan, down, across))


def _positions(header: Any) -> Array | None:
    planes = (_group(header, "PlanePositionSequence", frame) or header for frame in range(_frames(header)))
    positions = [plane.get("ImagePositionPatient") for plane in planes]
    return np.array(positions, float) if all(positions) else None


def scan_spacing(header: Any) -> float | None:
    return _spacing(header)[0]


def _rescale(header: Any) -> tuple[float, float]:
    values = _group(header, "PixelValueTransformationSequence") or header
    return float(values.get("RescaleSlope") or 1), float(values.get("RescaleIntercept") or 0)


def _inverted(array: Array, bits: int) -> Array:
    """MONOCHROME1 stores white as its least value. Inverting twice gives the array back."""
    return ~array if array.dtype.kind == "i" else array.dtype.type(2**bits - 1) - array


def read(path: Path) -> list[Volume]:
    with _quietly():
        header = read_header(path)
        check_size((_frames(header), header.Rows, header.Columns))
        array = decode(path, header)
        if header.get("SamplesPerPixel", 1) > 1:
            array, _ = to_grey(array)
        if array.size != _frames(header) * header.Rows * header.Columns:
            raise InputError("truncated: some of its frames are missing")
        if header.get("PhotometricInterpretation") == "MONOCHROME1":
            array = _inverted(array, header.BitsStored)
        return [
            Volume(
                array,
                axes="sdw"[-array.ndim :],
                spacing=_spacing(header)[-array.ndim :],
                header=header,
                laterality=_laterality(header),
                rescale=_rescale(header),
                positions=_positions(header),
            )
        ]


def _storable(volume: Volume) -> Array:
    frames = volume.frames
    array = frames[:, 0] if "s" not in volume.axes else frames[0]
    if frames.size > array.size or array.dtype.kind == "f" or array.itemsize > 2 or array.nbytes >= 2**32 - 1:
        cure = "use .nii or .tif" + (", or pass --display" if array.dtype.kind == "f" else "")
        raise InputError(f"DICOM cannot hold {volume.array.ndim}-D {array.dtype} of {frames.nbytes:,} bytes; {cure}")
    is_signed = array.dtype.kind == "i"
    if is_signed and not volume.header and array.min() < 0:
        raise InputError("DICOM cannot hold negative values in OCT; use .nii or .tif, or pass --display")
    array = np.ascontiguousarray(array, f"{'i' if is_signed and volume.header else 'u'}{array.itemsize}")
    return array if len(array) > 1 else array[0]


def _derived(volume: Volume, count: int) -> Any:
    sources = volume.header if isinstance(volume.header, list) else [volume.header]
    dataset = derive(sources, volume.derivation, count)
    if dataset.BitsAllocated != 8 * volume.array.itemsize or volume.rescale != _rescale(sources[0]):
        forget_grey_scale(dataset)
    steps = tuple(volume.spacing_of(letter) for letter in "sdw")
    stated = _spacing(sources[0])
    # Only what the file lacks, or no longer has right, is written; its positions speak for themselves.
    scan = None if volume.positions is not None and np.ptp(volume.positions, axis=0).any() else steps[0]
    state_spacing(dataset, scan if scan != stated[0] else None, steps[1:] if steps[1:] != stated[1:] else ())
    return dataset


def write(path: Path, volume: Volume) -> None:
    array = _storable(volume)
    count = len(array) if array.ndim > 2 else 1
    if not volume.derivation:  # UIDs come from it, and other pixels must get other ones
        volume = replace(volume, derivation=hashlib.sha256(array.data).hexdigest())
    with _quietly():
        dataset = _derived(volume, count) if volume.header else new_object(volume, count)
        bits = min(int(dataset.get("BitsStored", 16)), 8 * array.itemsize)
        if dataset.get("PhotometricInterpretation") == "MONOCHROME1":
            dataset.set_pixel_data(_inverted(array, bits), "MONOCHROME1", bits, generate_instance_uid=False)
        else:
            dataset.set_pixel_data(array, "MONOCHROME2", bits, generate_instance_uid=False)
        dataset.NumberOfFrames = count
        dataset.save_as(path, enforce_file_format=True)
