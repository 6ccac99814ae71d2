"""NRRD and MetaImage, through SimpleITK. Arrays are in the header's (x, y, z) order, as NIfTI's are."""

import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import SimpleITK

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError
from oct_despeckle.files.formats import itk_files
from oct_despeckle.files.geometry import MILLIMETRES, affine_of, is_spacing_whole, same_spacing, stated_spacing
from oct_despeckle.files.registry import DETACHED, data_file_for, extension, is_plain
from oct_despeckle.files.volume import NotBScans, Spacing, Volume, check_size

sitk: Any = SimpleITK
#: ITK's space is LPS.
FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
AXES_KEY, EYE_KEY = "oct_axes", "oct_eye"
#: What ITK makes of the fields that are written afresh.
NOT_METADATA = ("ITK_", "NRRD_units", "NRRD_space units")


@dataclass(frozen=True)
class Header:
    """ITK's geometry, in `units` (one name an axis, or ""), which holds for a volume of this `spacing`."""

    size: tuple[int, ...]
    steps: Array
    origin: Array
    direction: Array
    units: list[str]
    spacing: Spacing
    metadata: dict[str, str] = field(default_factory=dict)
    compressed: bool = False


def _load(path: Path, text: bytes) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if itk_files.is_nrrd(path) else "MetaImageIO")
    with itk_files.plainly_named(path, text) as plain:
        reader.SetFileName(str(plain))
        try:
            reader.ReadImageInformation()
            check_size((*reader.GetSize(), reader.GetNumberOfComponents()))
            if reader.GetNumberOfComponents() > 1:
                raise NotBScans("has several channels, and B-scans have one")
            if itk_files.is_compressed(text):
                pixel_bytes = sitk.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
                itk_files.check_compressed(path, text, pixel_bytes * int(np.prod(reader.GetSize())))
            return reader.Execute()
        except RuntimeError as error:  # its message starts with the paths of ITK's own source
            raise InputError("damaged or truncated, or its data file is missing") from error


def _units(text: bytes, count: int) -> list[str]:
    """NRRD names a unit for each direction of space, or else for each axis."""
    names = re.findall(r'"([^"]*)"', itk_files.field(text, "space units") or itk_files.field(text, "units"))
    return (names + [""] * count)[:count]


def read(path: Path) -> list[Volume]:
    text = itk_files.read_header(path)
    image = _load(path, text)
    count, size, steps = image.GetDimension(), image.GetSize(), np.array(image.GetSpacing())
    kept, spatial = [axis for axis, side in enumerate(size) if side > 1], min(count, 3)
    units, direction = _units(text, count), np.reshape(image.GetDirection(), (count, count))
    lengths = np.array([MILLIMETRES.get(unit.lower(), 1.0) for unit in units[:spatial]])
    affine = np.eye(4)
    affine[:spatial, :spatial] = lengths[:, None] * (direction * steps)[:spatial, :spatial]
    affine[:spatial, 3] = lengths * image.GetOrigin()[:spatial]
    along = np.linalg.norm(affine[:spatial, :spatial], axis=0) / steps[:spatial]
    known = (*stated_spacing(list(steps[:spatial]), list(along.round(9))), None, None)
    spacing = tuple(known[axis] for axis in kept)
    # ITK could not take back text that is not UTF-8.
    keys = [key for key in image.GetMetaDataKeys() if key.isprintable() and not key.startswith(NOT_METADATA)]
    metadata = {key: image.GetMetaData(key).encode("utf-8", "replace").decode() for key in keys}
    origin, hint, eye = np.array(image.GetOrigin()), metadata.get(AXES_KEY, ""), metadata.get(EYE_KEY)
    is_placed = any(spacing) or not np.array_equal(affine, np.eye(4))
    return [
        Volume(
            sitk.GetArrayFromImage(image).T.squeeze(),
            usual_axes=hint if len(hint) == len(kept) else "",
            spacing=spacing,
            header=Header(size, steps, origin, direction, units, spacing, metadata, itk_files.is_compressed(text)),
            laterality=eye if eye in ("L", "R") else "",
            affine=(FLIP @ affine)[:, [*sorted(range(3), key=lambda axis: axis not in kept), 3]] if is_placed else None,
        )
    ]


def _new_header(volume: Volume) -> Header:
    count, spatial = volume.array.ndim, min(volume.array.ndim, 3)
    vectors, origin = np.diag([step or 1.0 for step in volume.spacing or [None] * count]), np.zeros(count)
    if volume.affine is not None and (count > 2 or not volume.affine[2, :2].any()):
        lps = FLIP @ affine_of(volume)
        vectors[:spatial, :spatial], origin[:spatial] = lps[:spatial, :spatial], lps[:spatial, 3]
    steps = np.linalg.norm(vectors, axis=0)
    units = ["mm" if volume.spacing_of(letter) else "" for letter in volume.axes]
    metadata = {AXES_KEY: volume.axes} | ({EYE_KEY: volume.laterality} if volume.laterality else {})
    return Header(volume.array.shape, steps, origin, vectors / steps, units, volume.spacing, metadata)


def _header_for(path: Path, volume: Volume) -> Header:
    own = volume.header
    if not own:
        return _new_header(volume)
    keeps_units = itk_files.is_nrrd(path) or set(own.units) <= {"", "mm"}  # MetaImage has none, and means millimetres
    if keeps_units and volume.array.size == np.prod(own.size) and same_spacing(own.spacing, volume.spacing):
        return own
    new = _new_header(volume)
    custom = {key: value for key, value in own.metadata.items() if not key.startswith("NRRD_")}
    return replace(new, metadata=custom | new.metadata, compressed=own.compressed)


def _stating_geometry(text: bytes, volume: Volume, header: Header) -> bytes:
    """ITK's header, with units, and with no figure where the spacing is unknown and nothing else needs one."""
    units = " ".join(f'"{unit}"' for unit in header.units).encode()
    is_placed = header.origin.any() or not np.array_equal(header.direction, np.eye(len(header.size)))
    if not text.startswith(b"NRRD"):
        return text if is_placed or any(volume.spacing) else re.sub(rb"(?m)^ElementSpacing.*\n", b"", text)
    if is_placed or is_spacing_whole(volume):
        lines = b"space units: %b\n" % units if any(header.units) else b""
    else:
        steps = " ".join("nan" if step == 1 else repr(float(step)) for step in header.steps).encode()
        text, lines = re.sub(rb"(?m)^space[ \w]*: .*\n", b"", text), b"spacings: %b\nunits: %b\n" % (steps, units)
    return text.replace(b"\nencoding:", b"\n%bencoding:" % lines, 1)


def write(path: Path, volume: Volume) -> None:
    if not volume.header and volume.affine is None:
        volume = volume.transposed("wdsr")
    header, detached = _header_for(path, volume), extension(path) in DETACHED
    dtype = np.float32 if volume.array.dtype == np.float16 else volume.array.dtype.newbyteorder("=")
    image = sitk.GetImageFromArray(volume.array.reshape(header.size).T.astype(dtype, copy=False), isVector=False)
    image.SetSpacing(header.steps)
    image.SetOrigin(header.origin)
    image.SetDirection(header.direction.ravel())
    for key, value in header.metadata.items():
        image.SetMetaData(key, value)
    with TemporaryDirectory(dir=path.parent if is_plain(str(path.parent.absolute())) else None) as folder:
        draft = Path(folder, f"image{extension(path)}")
        try:
            sitk.WriteImage(image, str(draft), useCompression=header.compressed and not detached, compressionLevel=1)
        except RuntimeError as error:
            raise OSError("could not be written; the disk may be full") from error
        text = _stating_geometry(itk_files.read_header(draft), volume, header)
        if detached:
            shutil.move(data_file_for(draft), data_file_for(path))
            text = itk_files.naming_data_file(text, data_file_for(path))
        itk_files.copy_with_header(draft, path, text)
