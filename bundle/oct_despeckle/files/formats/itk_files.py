"""The parts of NRRD and MetaImage files that ITK ignores or cannot survive: units, checksums and odd file names."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from oct_despeckle.errors import InputError
from oct_despeckle.files.registry import DATA_FILE_LINE, DETACHED, data_files, extension, is_plain

CHUNK_BYTES = 1 << 16
#: Headers take a few kilobytes; a file that shows no end to one by this point is something else.
LONGEST_HEADER = 1 << 24
#: A data file's name as a printf pattern, with its first number, last number and step.
NUMBERED_FILES = re.compile(rb"[^%]*%\d*d[^%]* -?\d+ -?\d+ -?\d+( \d+)?")


def is_nrrd(path: Path) -> bool:
    return extension(path) in (".nrrd", ".nhdr")


def read_header(path: Path) -> bytes:
    """The text before the pixels: up to an empty line in NRRD, and to the data file's line in MetaImage."""
    header = bytearray()
    with path.open("rb") as file:
        while line := file.readline(LONGEST_HEADER - len(header)):
            header += line
            if not line.strip() if is_nrrd(path) else DATA_FILE_LINE.match(line):
                break
    return bytes(header)


def field(header: bytes, name: str) -> str:
    found = re.search(rb"(?im)^%b *(?::(?!=)|=) *(.*?)\s*$" % name.encode(), header)
    return found[1].decode("utf-8", "replace").replace("\ufffd", "µ") if found else ""  # Latin-1's µ is no UTF-8


def is_compressed(header: bytes) -> bool:
    return field(header, "encoding").startswith("gz") or field(header, "CompressedData").lower() == "true"


def check_compressed(path: Path, header: bytes, expected_bytes: int) -> None:
    """ITK stops once it has enough bytes, and never reaches the checksum."""
    data = data_files(path)[-1]
    if data == path and extension(path) in DETACHED and field(header, "ElementDataFile").upper() != "LOCAL":
        return  # several data files, or none
    stream, size = zlib.decompressobj(zlib.MAX_WBITS | 32), 0  # zlib's wrapper or gzip's
    with data.open("rb") as file:
        file.seek(len(header) if data == path else 0)
        while not stream.eof and size <= 2 * expected_bytes + CHUNK_BYTES and (chunk := file.read(CHUNK_BYTES)):
            size += len(stream.decompress(chunk))
    if not stream.eof or size < expected_bytes:
        raise InputError("truncated or damaged: its compressed pixels do not add up")


def copy_with_header(source: Path, target: Path, header: bytes) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        old.seek(len(read_header(source)))
        new.write(header)
        shutil.copyfileobj(old, new)


def naming_data_file(header: bytes, data: Path) -> bytes:
    return DATA_FILE_LINE.sub(lambda line: line[1] + os.fsencode(data.name), header)


@contextmanager
def plainly_named(path: Path, header: bytes) -> Iterator[Path]:
    """The file, or a passing copy of it if its name or its data file's would crash ITK."""
    files, line = data_files(path), DATA_FILE_LINE.search(header)
    if line and b"%" in line[2] and len(files) == 1 and not NUMBERED_FILES.fullmatch(line[2]):
        raise InputError("its data file is missing")
    if all(is_plain(str(file)) for file in files):
        yield path
        return
    with TemporaryDirectory() as folder:
        copy, data = Path(folder, f"image{extension(path)}"), Path(folder, "image.raw")
        copy_with_header(path, copy, naming_data_file(header, data) if files[1:] else header)
        if files[1:]:
            shutil.copyfile(files[1], data)
        yield copy
