"""NumPy's .npy."""

from pathlib import Path

import numpy as np

from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import ORDER, Volume, check_size


def read(path: Path) -> list[Volume]:
    with path.open("rb") as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    check_size(shape)
    if dtype.hasobject:
        raise InputError("holds pickled objects, which are never loaded")
    array = np.load(path, allow_pickle=False).squeeze()
    return [Volume(array, usual_axes=ORDER[-array.ndim :], header=shape)]


def write(path: Path, volume: Volume) -> None:
    array = volume.array if volume.header else volume.transposed(ORDER).array
    if volume.header and array.size == np.prod(volume.header):
        array = array.reshape(volume.header)
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)
