"""MATLAB's .mat, read only. Each numeric variable of an image's size is a series, unless it is something else."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from oct_despeckle.arrays import Array
from oct_despeckle.files.content import FLOW, says_flow, words_of
from oct_despeckle.files.guessing import guess_axes
from oct_despeckle.files.volume import NotBScans, Volume, check_size

DTYPES = {"double": "float64", "single": "float32"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
#: MATLAB's custom.
AXES = "dwsr"
#: A variable with fewer rows or columns is a table.
SMALLEST_SIDE = 32
#: Words in the names of pictures of the fundus.
FUNDUS = {"fundus", "slo", "lslo", "cslo", "localizer", "localiser", "enface", "ir", "nir"}


def _is_image(shape: tuple[int, ...], kind: str) -> bool:
    check_size(shape)
    return kind in DTYPES and 2 <= len(shape) <= 4 and sorted(shape)[-2] >= SMALLEST_SIDE


def _variables(path: Path) -> dict[str, Array]:
    if matfile_version(path)[0] < 2:
        kinds = {name: kind for name, shape, kind in sorted(whosmat(path)) if _is_image(shape, kind)}
        # MATLAB stores whole numbers in the smallest type that holds them. SciPy's cure drops imaginary parts.
        content = loadmat(path, variable_names=list(kinds))
        return {
            name: content[name] if np.iscomplexobj(content[name]) else content[name].astype(DTYPES[kind], copy=False)
            for name, kind in kinds.items()
        }

    import h5py  # version 7.3 is HDF5, with the axes reversed

    with h5py.File(path, "r") as file:
        arrays = {
            name: item[()].T
            for name, item in sorted(file.items())
            if isinstance(item, h5py.Dataset)
            and _is_image(item.shape, np.bytes_(item.attrs.get("MATLAB_class", b"")).decode())
        }
    return {name: array["real"] + 1j * array["imag"] if array.dtype.names else array for name, array in arrays.items()}


def _is_map_over(array: Array, scans: Array) -> bool:
    """Whether it has a value, or a few, for each A-scan of `scans`, as layer boundaries and en-face pictures do."""
    sides = sorted(side for side in array.shape if side >= SMALLEST_SIDE)
    if scans.ndim != 3 or len(sides) != 2:
        return False
    shape = dict(
        zip(guess_axes(np.abs(scans) if np.iscomplexobj(scans) else scans, AXES[:3]).axes, scans.shape, strict=True)
    )
    return shape["d"] not in sides and sides == sorted((shape["s"], shape["w"]))


def _what_else(name: str, array: Array, largest: Array) -> str:
    """What a variable is by its name or its shape, if that is not B-scans."""
    if says_flow(name):
        return FLOW
    if (array.ndim == 2 or min(array.shape) <= 4) and words_of(name) & FUNDUS:
        return "a fundus picture, by its name"
    return (
        "a map over the scans, such as layer boundaries"
        if array is not largest and _is_map_over(array, largest)
        else ""
    )


def read(path: Path) -> list[Volume]:
    arrays = {name: array.squeeze() for name, array in _variables(path).items()}
    if not arrays:
        raise NotBScans("has no numeric variable of an image's size; those in structs and cell arrays are not read")
    largest = max(arrays.values(), key=np.size)
    others = {name: reason for name, array in arrays.items() if (reason := _what_else(name, array, largest))}
    if len(others) == len(arrays):
        raise NotBScans(next(iter(others.values())))
    notes = tuple(f"a variable is left out: {reason}" for reason in others.values())
    kept = (array for name, array in arrays.items() if name not in others)
    return [Volume(array, usual_axes=AXES[: array.ndim], notes=notes) for array in kept]
