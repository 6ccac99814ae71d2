"""DICOM Ophthalmic Tomography, through pydicom: multi-frame or a file per scan, compressed or not."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError

from oct_despeckle.errors import InputError
from oct_despeckle.files.colour import to_grey
from oct_despeckle.files.formats.dicom_objects import derive, new_object
from oct_despeckle.files.volume import NotBScans, Volume, check_size


def read_header(path: Path) -> Any:
    """Everything but the pixels, of a file that holds B-scans."""
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True)
    except InvalidDicomError as error:
        raise InputError("not a DICOM file") from error
    if "SOPClassUID" not in header and header.file_meta.get("MediaStorageSOPClassUID") != "1.2.840.10008.1.3.10":
        raise InputError("truncated: its header is incomplete")
    is_tomography = header.get("SOPClassUID") == pydicom.uid.OphthalmicTomographyImageStorage
    if not is_tomography and (header.get("Modality") not in ("OPT", "OCT") or "Rows" not in header):
        raise NotBScans("DICOM, but not Ophthalmic Tomography")
    return header


def _frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def place_in_series(path: Path) -> tuple[str, tuple[int, int]] | None:
    """The series that a single-frame file belongs to and its place there, or None for a multi-frame file."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote patient details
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


def series_spacing(header: Any, following: Any = None) -> tuple[float | None, ...]:
    """(scan, row, column) in millimetres. The second scan is the next frame, or else the `following` file."""
    measures = _group(header, "PixelMeasuresSequence") or header
    down, across = measures.get("PixelSpacing") or (None, None)
    scans = (header, 0), (following, 0) if following else (header, 1)
    planes = [_group(file, "PlanePositionSequence", frame) or file for file, frame in scans]
    # Positions beat the slice thickness, which may be the beam's width.
    first, second = (plane.get("ImagePositionPatient") for plane in planes)
    apart = np.linalg.norm(np.subtract(first, second)) if first and second else None
    scan = measures.get("SpacingBetweenSlices") or apart or measures.get("SliceThickness")
    return tuple(float(step) if step else None for step in (scan, down, across))


def read(path: Path) -> list[Volume]:
    with warnings.catch_warnings(action="ignore"):
        header = read_header(path)
        check_size((_frames(header), header.Rows, header.Columns))
        try:
            array = pydicom.pixels.pixel_array(path)
        except (ValueError, AttributeError, EOFError, StopIteration) as error:
            raise InputError("truncated or damaged: its pixels cannot be decoded") from error
        if header.get("SamplesPerPixel", 1) > 1:
            array, _ = to_grey(array)
        if array.size != _frames(header) * header.Rows * header.Columns:
            raise InputError("truncated: some of its frames are missing")
        return [
            Volume(
                array,
                axes="sdw"[-array.ndim :],
                spacing=series_spacing(header)[-array.ndim :],
                header=header,
                laterality=_laterality(header),
                rescale=(float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)),
            )
        ]


def write(path: Path, volume: Volume) -> None:
    volume = volume.in_order("rsdw")
    array = np.ascontiguousarray(volume.array, volume.array.dtype.newbyteorder("="))
    if array.ndim > 3 or array.dtype.kind == "f" or array.itemsize > 2 or array.nbytes >= 2**32 - 1:
        raise InputError(f"DICOM cannot hold {array.ndim}-D {array.dtype} of {array.nbytes:,} bytes; use .nii or .tif")
    with warnings.catch_warnings(action="ignore"):
        sources = volume.header if isinstance(volume.header, list) else [volume.header]
        dataset = derive(sources, volume.derivation) if volume.header else new_object(volume)
        bits = min(int(dataset.get("BitsStored", 16)), 8 * array.itemsize)
        inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
        dataset.set_pixel_data(array, "MONOCHROME1" if inverted else "MONOCHROME2", bits, generate_instance_uid=False)
        dataset.NumberOfFrames = len(volume.scans[0])
        dataset.save_as(path, enforce_file_format=True)
