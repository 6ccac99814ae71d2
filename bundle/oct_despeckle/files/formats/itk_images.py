"""NRRD and MetaImage, through SimpleITK. Arrays are in the header's (x, y, z) order, as NIfTI's are."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import header_text
from oct_despeckle.files.volume import NotBScans, Volume, check_size

sitk: Any = SimpleITK
#: ITK's space is LPS.
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
AXES_KEY = "oct_axes"


def _image_io(path: Path) -> str:
    return "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"


def read(path: Path) -> list[Volume]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_image_io(path))
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_size((*reader.GetSize(), reader.GetNumberOfComponents()))
        image = reader.Execute()
    except RuntimeError as error:  # its message starts with the paths of ITK's own source
        raise InputError("damaged or truncated, or its data file is missing") from error
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise NotBScans("has several channels, and B-scans have one")
    kept = [axis for axis, side in enumerate(image.GetSize()) if side > 1]
    count, spacing = image.GetDimension(), np.array(image.GetSpacing())
    affine, spatial = np.eye(4), min(count, 3)
    affine[:spatial, :spatial] = (np.reshape(image.GetDirection(), (count, count)) * spacing)[:spatial, :spatial]
    affine[:spatial, 3] = image.GetOrigin()[:spatial]
    metadata = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if not key.startswith("ITK_")}
    compressed = bool(re.search(r"(?im)^(encoding: *gz|CompressedData *= *True)", header_text(path)))
    known, hint = (spacing != 1).any(), metadata.get(AXES_KEY, "")
    return [
        Volume(
            sitk.GetArrayFromImage(image).T.squeeze(),
            usual_axes=hint if len(hint) == len(kept) else "",
            spacing=tuple(float(spacing[axis]) if known and axis < 3 else None for axis in kept),
            header=(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection(), metadata, compressed),
            affine=(FLIP @ affine)[:, [*sorted(range(3), key=lambda axis: axis not in kept), 3]],
        )
    ]


def _new_header(volume: Volume) -> tuple[Any, ...]:
    count, spatial = volume.array.ndim, min(volume.array.ndim, 3)
    steps, origin = np.diag([step or 1.0 for step in volume.spacing or [None] * count]), np.zeros(count)
    if volume.affine is not None and (count > 2 or not volume.affine[2, :2].any()):
        lps = FLIP @ volume.affine
        steps[:spatial, :spatial], origin[:spatial] = lps[:spatial, :spatial], lps[:spatial, 3]
    spacing = np.linalg.norm(steps, axis=0)
    return volume.array.shape, spacing, origin, (steps / spacing).ravel(), {AXES_KEY: volume.axes}, False


def write(path: Path, volume: Volume) -> None:
    if not volume.header and volume.affine is None:
        volume = volume.in_order("wdsr")
    same = volume.header and volume.array.size == np.prod(volume.header[0])
    size, spacing, origin, direction, metadata, compressed = volume.header if same else _new_header(volume)
    dtype = np.float32 if volume.array.dtype == np.float16 else volume.array.dtype.newbyteorder("=")
    image = sitk.GetImageFromArray(volume.array.reshape(size).T.astype(dtype, copy=False), isVector=False)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    for key, value in metadata.items():
        image.SetMetaData(key, value)
    lower = path.with_suffix(path.suffix.lower())  # ITK knows only lower-case extensions
    detached = lower.suffix in (".mhd", ".nhdr")
    try:
        sitk.WriteImage(image, str(lower), useCompression=compressed and not detached, compressionLevel=1)
    except RuntimeError as error:
        raise OSError("could not be written; the disk may be full") from error
    lower.rename(path)
