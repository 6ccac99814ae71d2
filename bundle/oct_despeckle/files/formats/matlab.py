"""MATLAB's .mat, read only. Each numeric variable of an image's size is a series."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from oct_despeckle.arrays import Array
from oct_despeckle.files.volume import NotBScans, Volume, check_size

NUMERIC = {"double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def _is_image(shape: tuple[int, ...], kind: str) -> bool:
    check_size(shape)
    return kind in NUMERIC and 2 <= len(shape) <= 4 and sorted(shape)[-2] >= 32


def _variables(path: Path) -> list[Array]:
    if matfile_version(path)[0] < 2:
        names = sorted(name for name, shape, kind in whosmat(path) if _is_image(shape, kind))
        content = loadmat(path, variable_names=names, mat_dtype=True)
        return [content[name] for name in names]

    import h5py  # version 7.3 is HDF5, with the axes reversed

    with h5py.File(path, "r") as file:
        arrays = [item for _, item in sorted(file.items()) if isinstance(item, h5py.Dataset)]
        kinds = [np.bytes_(item.attrs.get("MATLAB_class", b"")).decode() for item in arrays]
        return [item[()].T for item, kind in zip(arrays, kinds, strict=True) if _is_image(item.shape, kind)]


def read(path: Path) -> list[Volume]:
    arrays = [array.squeeze() for array in _variables(path)]
    if not arrays:
        raise NotBScans("has no numeric variable of an image's size")
    return [Volume(array, usual_axes="dwsr"[: array.ndim]) for array in arrays]
