"""HEYEX's XML export, read only: a description of each series, beside a picture of each scan as the device shows it."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from oct_despeckle.errors import InputError
from oct_despeckle.files.reading import read_series
from oct_despeckle.files.volume import NotBScans, Volume

CONTEXT = "OphthalmicAcquisitionContext"


def _parse(path: Path) -> ElementTree.Element:
    """Patients' names come in any encoding, whatever the file declares, and are not needed."""
    return ElementTree.fromstring(path.read_text("utf-8-sig", "replace"))


def _pictures(images: list[ElementTree.Element], folder: Path) -> list[Path]:
    """Each is named by its path on the Windows machine that exported it, and lies beside the XML."""
    beside = {path.name.casefold(): path for path in folder.iterdir()}
    names = (PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name for image in images)
    return [beside.get(name.casefold(), folder / name) for name in names if name]


def named_files(path: Path) -> list[Path]:
    """The pictures of the scans and of the fundus. A broken file names none, and fails when it is read."""
    try:
        images = list(_parse(path).iter("Image"))
    except ElementTree.ParseError:
        return []
    return [picture for picture in dict.fromkeys(_pictures(images, path.parent)) if picture.is_file()]


def _number(image: ElementTree.Element, key: str) -> float:
    return float(image.findtext(f"{CONTEXT}/{key}", "").replace(",", ".").strip() or "nan")


def _volume(series: ElementTree.Element, images: list[ElementTree.Element], folder: Path) -> Volume:
    pictures = _pictures(images, folder)
    if missing := len(images) - sum(map(Path.is_file, pictures)):
        raise InputError(f"incomplete: {missing} of its {len(images)} pictures are not beside it")
    scans = read_series(pictures)
    ends = [[[_number(image, f"{end}/Coord/{axis}") for axis in "XY"] for end in ("Start", "End")] for image in images]
    middles = np.mean(ends, axis=1)
    steps = (_number(images[0], "ScaleY"), _number(images[0], "ScaleX"))
    array = scans.array if len(images) > 1 else scans.array[0]
    volume = Volume(
        array,
        axes="sdw"[-array.ndim :],
        spacing=(None, *(step if step > 0 else None for step in steps))[-array.ndim :],
        laterality={"R": "R", "L": "L"}.get(series.findtext("Laterality", "").strip(), ""),
        scale="log",
    )
    return replace(volume, positions=middles) if np.isfinite(middles).all() else volume


def read(path: Path) -> list[Volume]:
    volumes = []
    for series in _parse(path).iter("Series"):
        if images := [image for image in series.iter("Image") if image.findtext("ImageType/Type") == "OCT"]:
            volumes.append(_volume(series, images, path.parent))
    if not volumes:
        raise NotBScans("a HEYEX export without B-scans")
    return volumes
