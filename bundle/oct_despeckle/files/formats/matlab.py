"""MATLAB's .mat, read only. Each numeric variable of an image's size is a series, unless it is something else."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from oct_despeckle.arrays import Array
from oct_despeckle.files.content import FLOW, says_flow, words_of
from oct_despeckle.files.volume import NotBScans, Volume, check_size

DTYPES = {"double": "float64", "single": "float32"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
#: Words in the names of pictures of the fundus.
FUNDUS = {"fundus", "slo", "lslo", "cslo", "localizer", "localiser", "enface", "ir", "nir"}


def _is_image(shape: tuple[int, ...], kind: str) -> bool:
    check_size(shape)
    return kind in DTYPES and 2 <= len(shape) <= 4 and sorted(shape)[-2] >= 32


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


def _volume(array: Array) -> Volume:
    axes = "dwsr"[: array.ndim]
    if np.iscomplexobj(array):
        return Volume(np.abs(array), usual_axes=axes, scale="linear", notes=("complex values became their magnitude",))
    return Volume(array, usual_axes=axes)


def _what_else(name: str, array: Array) -> str:
    """What a variable is by its name, if that is not B-scans."""
    if says_flow(name):
        return FLOW
    is_one_picture = array.ndim == 2 or min(array.shape) <= 4
    return "a fundus picture, by its name" if is_one_picture and words_of(name) & FUNDUS else ""


def read(path: Path) -> list[Volume]:
    arrays = {name: array.squeeze() for name, array in _variables(path).items()}
    others = {name: reason for name, array in arrays.items() if (reason := _what_else(name, array))}
    if len(others) == len(arrays):
        raise NotBScans(next(iter(others.values()), "has no numeric variable of an image's size"))
    notes = [f"a variable is left out: {reason}" for reason in others.values()]
    return [_volume(array).noting(*notes) for name, array in arrays.items() if name not in others]
