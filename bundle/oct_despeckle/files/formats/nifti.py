"""NIfTI-1 and NIfTI-2, through nibabel. Stored values are despeckled, so the header's scaling still holds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from oct_despeckle.errors import InputError
from oct_despeckle.files.geometry import MILLIMETRES, affine_of, is_spacing_whole, same_spacing, stated_spacing
from oct_despeckle.files.registry import header_text
from oct_despeckle.files.volume import Spacing, Volume, check_size

GZIP_SIGNATURE = "\x1f\x8b"


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    """nibabel's own gzip would take half as long as despeckling. No name or time goes into the gzip header.

    A file is read as what it is: downloads are often unpacked, or packed, and keep their name.
    """
    is_packed = path.suffix.lower() == ".gz" if mode == "wb" else header_text(path).startswith(GZIP_SIGNATURE)
    with path.open(mode) as file:
        if not is_packed:
            yield file
            return
        with igzip.IGzipFile("", mode, compresslevel=1, fileobj=file, mtime=0) as stream:
            yield stream


def _unit(header: Any) -> float:
    """A header without units is read as millimetres, as other tools do."""
    return MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)


def _spacing(header: Any) -> Spacing:
    """Along each axis that is longer than one voxel. The fourth is never space."""
    zooms = header.get_zooms()[:3]
    steps = (*stated_spacing(zooms, [_unit(header)] * len(zooms)), *[None] * 4)
    return tuple(step for step, side in zip(steps, header.get_data_shape(), strict=False) if side > 1)


def _image(stream: Any) -> Any:
    """The header, and a promise of the pixels."""
    start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if kind.header_class.may_contain_header(start):
            return kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
    raise InputError("not a NIfTI file, or truncated within its header")


def read(path: Path) -> list[Volume]:
    with _opened(path, "rb") as stream:
        image = _image(stream)
        check_size(image.shape)
        array = image.dataobj.get_unscaled().squeeze()
        stream.read(1)  # gzip's checksum is only tested at the end
    kept = [axis for axis, side in enumerate(image.shape) if side > 1]
    spacing = _spacing(image.header)
    affine = np.diag([_unit(image.header)] * 3 + [1.0]) @ image.affine
    has_form = image.header["sform_code"] or image.header["qform_code"]
    is_placed = any(spacing) or (has_form and not np.array_equal(image.affine, np.eye(4)))
    note = re.fullmatch(r"axes ([rsdw]+)(?: eye ([LR]))?(?:;.*)?", image.header["descrip"].item().decode("latin-1"))
    return [
        Volume(
            array,
            usual_axes=note[1] if note and len(note[1]) == array.ndim else "",
            spacing=spacing,
            header=(type(image), image.header),
            laterality=(note and note[2]) or "",
            affine=affine[:, [*sorted(range(3), key=lambda axis: axis not in kept), 3]] if is_placed else None,
            rescale=(float(image.dataobj.slope), float(image.dataobj.inter)),
        )
    ]


def _placed(volume: Volume, array: Any, kind: Any) -> Any:
    """NIfTI needs a figure for each axis. An unknown one is 1, and then the header names no unit."""
    image = kind(array, affine_of(volume), dtype=array.dtype)
    image.header.set_xyzt_units("mm" if is_spacing_whole(volume) else "unknown")
    unknown = "".join(letter for letter in volume.axes if letter != "r" and not volume.spacing_of(letter))
    eye, lack = volume.laterality and f" eye {volume.laterality}", unknown and f"; no spacing along {unknown}"
    image.header["descrip"] = f"axes {volume.axes}{eye}{lack}"
    return image


def write(path: Path, volume: Volume) -> None:
    if not volume.header and volume.affine is None:
        volume = volume.transposed("wdsr")
    array = volume.array.astype(np.float32) if volume.array.dtype == np.float16 else volume.array
    kind, header = volume.header or (nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image, None)
    if header is not None and same_spacing(volume.spacing, _spacing(header)):
        shape = header.get_data_shape()
        image = kind(array.reshape(shape) if array.size == np.prod(shape) else array, None, header, dtype=array.dtype)
    else:
        image = _placed(volume, array, kind)
    if volume.header:
        image.header.set_slope_inter(*volume.rescale)
    with _opened(path, "wb") as stream:
        image.to_stream(stream)
