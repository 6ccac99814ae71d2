"""What a file holds when it is not structural B-scans: flow, labels or a picture of the fundus."""

import re

import numpy as np

from oct_despeckle.arrays import Array
from oct_despeckle.files.layers import LAYERED, find_layers
from oct_despeckle.files.volume import Volume

FLOW = "angiography (flow), whose capillaries despeckling would erase"
FLOW_WORDS = {"flow", "decorrelation", "decorr"}
#: These name the scan protocol too, and so are also found on the structural half of an angiography scan.
PROTOCOL_WORDS = {"octa", "angio", "angiogram", "angiography"}
MOST_LABELS = 32


def words_of(text: str) -> set[str]:
    """In lower case, split at anything but letters and at the humps of camelCase."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)}


def says_flow(text: str, *, by_protocol: bool = False) -> bool:
    """Whether a name says that its data is flow. `by_protocol` is for a name that may only be the protocol's."""
    words = words_of(text)
    is_structure = any(word.startswith("struct") for word in words)
    return not is_structure and bool(words & (FLOW_WORDS if by_protocol else FLOW_WORDS | PROTOCOL_WORDS))


def _is_label_map(array: Array) -> bool:
    """A few values in large even areas. A constant image is not one. NaN marks what was not labelled."""
    sample = array[tuple(slice(None, None, max(1, side // 32)) for side in array.shape[:-1])]
    if not 1 < len(np.unique(sample[..., :: max(1, sample.shape[-1] // 256)])) <= MOST_LABELS:
        return False
    lines = np.moveaxis(array, int(np.argmax(array.shape)), -1)
    lines = lines[tuple(slice(None, None, max(1, side // 32)) for side in lines.shape[:-1])]
    lines = np.nan_to_num(lines, nan=-1)
    return bool((lines[..., 1:] == lines[..., :-1]).mean() > 0.85)


def what_else(volume: Volume, *, trust_axes: bool, among_others: bool) -> str:
    """What the pixels are, if not B-scans.

    With `trust_axes`, the user has said that one axis is depth. A picture is left out if it clearly has no layers;
    one that lies `among_others` that are larger, unless it clearly has some.
    """
    array = volume.array
    if _is_label_map(array):
        return "a label map, not B-scans"
    picture = array[..., 1] if array.shape[2:] == (3,) else array  # an array's last three may be colours
    if volume.axes or volume.panel or trust_axes or picture.ndim > 2:
        return ""
    layers = find_layers(picture)
    if layers.is_fundus or (among_others and not layers.is_banded and max(layers.down, layers.across) < LAYERED):
        return "an image without layers, not a B-scan" + ("" if among_others else " (--axes dw says that it is one)")
    return ""
