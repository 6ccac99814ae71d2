"""Which module handles which file, and what a file's name says.

A format's module has `read(path) -> list[Volume]` and, if it can, `write(path, volume)`.
It is imported only when needed.
"""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

from oct_despeckle.errors import InputError

WRITABLE = {
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk_images"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf"), "tiff"),
    **dict.fromkeys((".png", ".bmp", ".jpg", ".jpeg"), "pictures"),
    **dict.fromkeys((".dcm", ".dicom"), "dicom"),
    ".npy": "arrays",
}
READ_ONLY = {
    **dict.fromkeys((".vol", ".e2e"), "heidelberg"),
    **dict.fromkeys((".fda", ".fds"), "topcon"),
    ".img": "zeiss",
    ".oct": "bioptigen",
    ".mat": "matlab",
}
FORMATS = WRITABLE | READ_ONLY
#: Headers whose pixels lie in a second file.
DETACHED = (".mhd", ".nhdr")


def extension(path: Path) -> str:
    """The known extension that the name ends in, in lower case, or ""."""
    return next((known for known in FORMATS if path.name.lower().endswith(known)), "")


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(extension(path))]


def header_text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(16384).decode("latin-1")


def format_of(path: Path) -> str:
    """The format's name, or "". DICOM files often have no extension, and are known by their marker."""
    if known := extension(path):
        return FORMATS[known]
    return "dicom" if header_text(path)[128:132] == "DICM" else ""


def load_format(name: str) -> ModuleType:
    return import_module(f"oct_despeckle.files.formats.{name}")


def data_files(path: Path) -> list[Path]:
    """The file, and the data file that it names if it is only a header."""
    if extension(path) not in DETACHED:
        return [path]
    text = header_text(path).encode("latin-1").decode("utf-8", "replace")
    named = re.findall(r"(?im)^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", text)
    return [path, *(path.parent / name for name in named if (path.parent / name).is_file())]


def output_extension(text: str) -> str:
    """ ".png" for "png" or ".PNG"."""
    wanted = "." + str(text).lower().lstrip(".")
    if wanted not in WRITABLE:
        raise InputError(f"cannot write {text!r} files; choose from {' '.join(WRITABLE)}")
    return wanted


def eye_in_name(path: Path) -> str:
    eye = re.search(r"[_ ]O([DS])[_ .]", path.name)
    return {"D": "R", "S": "L"}[eye[1]] if eye else ""
