"""NIfTI-1 and NIfTI-2, through nibabel. Stored values are despeckled, so the header's scaling still holds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from oct_despeckle.files.volume import Volume, check_size

MILLIMETRES = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    """nibabel's own gzip would take half as long as despeckling. No name or time goes into the gzip header."""
    with path.open(mode) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with igzip.IGzipFile("", mode, compresslevel=1, fileobj=file, mtime=0) as stream:
            yield stream


def read(path: Path) -> list[Volume]:
    image: Any = nibabel.load(path, mmap=False)
    check_size(image.shape)
    kept = [axis for axis, side in enumerate(image.shape) if side > 1]
    with _opened(path, "rb") as stream:
        array = image.from_file_map(image.make_file_map({"image": stream}), mmap=False).dataobj.get_unscaled().squeeze()
        stream.read(1)  # gzip's checksum is only tested at the end
    unit = MILLIMETRES.get(image.header.get_xyzt_units()[0])
    zooms = [float(zoom) for zoom in image.header.get_zooms()]
    # A header without units is read as millimetres, as other tools do, unless it holds only the default of 1.
    known = unit is not None or any(zoom != 1 for zoom in zooms[:3])
    affine = np.diag([unit or 1.0] * 3 + [1.0]) @ image.affine
    note = re.fullmatch(r"axes ([rsdw]+)(?: eye ([LR]))?", image.header["descrip"].item().decode("latin-1"))
    return [
        Volume(
            array,
            usual_axes=note[1] if note and len(note[1]) == array.ndim else "",
            spacing=tuple(zooms[axis] * (unit or 1.0) if known and axis < 3 else None for axis in kept),
            header=(type(image), image.header, image.shape),
            laterality=(note and note[2]) or "",
            affine=affine[:, [*sorted(range(3), key=lambda axis: axis not in kept), 3]] if known else None,
            rescale=(float(image.dataobj.slope), float(image.dataobj.inter)),
        )
    ]


def write(path: Path, volume: Volume) -> None:
    if volume.header:
        kind, header, shape = volume.header
        array = volume.array.reshape(shape) if volume.array.size == np.prod(shape) else volume.array
        image = kind(array, None, header)
        image.header.set_slope_inter(*volume.rescale)
    else:
        if volume.affine is None:
            volume = volume.in_order("wdsr")
        steps = [step or 1.0 for step in (*volume.spacing, None, None, None)[:3]]
        affine = np.diag([*steps, 1.0]) if volume.affine is None else volume.affine
        array = volume.array.astype(np.float32) if volume.array.dtype == np.float16 else volume.array
        kind = nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image
        image = kind(array, affine, dtype=array.dtype)
        image.header.set_xyzt_units("mm" if any(volume.spacing) else "unknown")
        image.header["descrip"] = f"axes {volume.axes}" + (volume.laterality and f" eye {volume.laterality}")
    with _opened(path, "wb") as stream:
        image.to_stream(stream)
