"""Which module handles which file, and what a file's name says.

A format's module has `read(path) -> list[Volume]` and, if it can, `write(path, volume)`.
It is imported only when needed.
"""

import os
import re
import zlib
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import SERIES

WRITABLE = {
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk_images"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf"), "tiff"),
    **dict.fromkeys((".png", ".bmp", ".jpg", ".jpeg"), "pictures"),
    **dict.fromkeys((".dcm", ".dicom"), "dicom"),
    ".npy": "arrays",
    ".vol": "heidelberg_vol",
}
READ_ONLY = {
    ".e2e": "heidelberg_e2e",
    ".xml": "heyex_xml",
    **dict.fromkeys((".fda", ".fds"), "topcon"),
    ".img": "zeiss",
    ".oct": "bioptigen",
    ".mat": "matlab",
}
FORMATS = WRITABLE | READ_ONLY
#: Formats that we do not write, or only when asked to, and what they become.
REPLACEMENTS = dict.fromkeys((*READ_ONLY, ".vol"), ".nii.gz") | dict.fromkeys((".jpg", ".jpeg"), ".png")
#: Formats made of pictures, which have depth down their rows.
PAGED = ("pictures", "tiff", SERIES)
#: How each of those files starts. Data sets often name one kind for another, and viewers go by these bytes.
SIGNATURES = {"pictures": (b"\x89PNG", b"\xff\xd8\xff", b"BM"), "tiff": (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")}
#: Headers whose pixels lie in a second file.
DETACHED = (".mhd", ".nhdr")
#: The line of such a header that names the file.
DATA_FILE_LINE = re.compile(rb"(?im)^(ElementDataFile *= *|data ?file: *)([^\r\n]*[^\s])")


def extension(path: Path) -> str:
    """The known extension that the name ends in, in lower case, or ""."""
    return next((known for known in FORMATS if path.name.lower().endswith(known)), "")


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(extension(path))]


def header_text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(16384).decode("latin-1")


def _by_signature(path: Path, named: str) -> str:
    """Reading the file will say what is wrong with one that cannot be opened, or that is no picture at all."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(4)
        return next((name for name, signatures in SIGNATURES.items() if start.startswith(signatures)), named)
    return named


def format_of(path: Path) -> str:
    """The format's name, or "". DICOM files often have no extension, and are known by their marker."""
    if known := extension(path):
        if FORMATS[known] in SIGNATURES:
            return _by_signature(path, FORMATS[known])
        return FORMATS[known] if known != ".xml" or "<HEDX" in header_text(path) else ""
    return "dicom" if header_text(path)[128:132] == "DICM" else ""


def load_format(name: str) -> ModuleType:
    return import_module(f"oct_despeckle.files.formats.{name}")


def data_files(path: Path) -> list[Path]:
    """The file, and those that it names if it is only a header."""
    if extension(path) == ".xml" and format_of(path):
        return [path, *load_format("heyex_xml").named_files(path)]
    if extension(path) not in DETACHED:
        return [path]
    lines = DATA_FILE_LINE.findall(header_text(path).encode("latin-1"))
    named = [path.parent / os.fsdecode(name) for _, name in lines]
    return [path, *filter(Path.is_file, named)]


def is_plain(name: str) -> bool:
    """Whether ITK survives this name. It takes `%` for a pattern, and needs UTF-8."""
    return "%" not in name and name.isprintable()


def data_file_for(path: Path) -> Path:
    """Where the pixels of a detached header are written, under a name that other users of ITK can open too."""
    name = stem(path)
    if not is_plain(name):
        name = "".join(letter if is_plain(letter) else "_" for letter in name) + f"-{zlib.crc32(os.fsencode(name)):08x}"
    return path.with_name(f"{name}.raw")


def output_extension(text: str) -> str:
    """ ".png" for "png" or ".PNG"."""
    wanted = "." + str(text).lower().lstrip(".")
    if wanted not in WRITABLE:
        raise InputError(f"cannot write {text!r} files; choose from {' '.join(WRITABLE)}")
    return wanted


def eye_in_name(path: Path) -> str:
    eye = re.search(r"[_ ]O([DS])[_ .]", path.name)
    return {"D": "R", "S": "L"}[eye[1]] if eye else ""
