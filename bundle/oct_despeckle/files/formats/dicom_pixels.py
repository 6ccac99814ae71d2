"""Decoding a DICOM file's pixels, whatever their compression, or saying why that cannot be done."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder, pixel_array

from oct_despeckle.arrays import Array
from oct_despeckle.errors import InputError

SCRAMBLED = "Zeiss's scrambled DICOM, which is unsupported; export the scan as .img, or as standard DICOM"
#: The plugin for each compression that pydicom does not decode itself.
PLUGINS = {
    **dict.fromkeys((*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes), "gdcm"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.JPEGBaseline8Bit: "pillow",
    uid.RLELossless: "pydicom",
}
GDCM = "import sys, numpy, pydicom; numpy.save(sys.stdout.buffer, pydicom.pixels.pixel_array(sys.stdin.buffer))"
#: What libjpeg prints when it goes on regardless. A few spare bytes are only some encoders' padding.
DAMAGE = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)")


def is_by_zeiss(header: Any) -> bool:
    return "zeiss" in str(header.get("Manufacturer")).casefold()


def _by_gdcm(path: Path) -> Array:
    """In a process of its own: on damaged JPEG, GDCM either aborts, or prints a complaint and returns garbage."""
    with path.open("rb") as source, TemporaryFile() as pixels:
        run = subprocess.run([sys.executable, "-P", "-c", GDCM], stdin=source, stdout=pixels, stderr=subprocess.PIPE)
        if run.returncode or DAMAGE.search(run.stderr):
            raise ValueError("GDCM failed")
        pixels.seek(0)
        return np.load(pixels, allow_pickle=False)


def decode(path: Path, header: Any) -> Array:
    syntax = header.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    try:
        decoder, plugin = get_decoder(syntax), PLUGINS.get(syntax, "")
    except NotImplementedError as error:
        raise InputError(f"its compression ({syntax.name}) is unsupported; export it uncompressed") from error
    if plugin == "gdcm" and plugin not in decoder.available_plugins:
        raise ImportError(name="gdcm")
    try:
        return _by_gdcm(path) if plugin == "gdcm" else pixel_array(path, decoding_plugin=plugin)
    except (ValueError, AttributeError, EOFError, StopIteration, RuntimeError) as error:
        if syntax in uid.JPEG2000TransferSyntaxes and is_by_zeiss(header):
            raise InputError(SCRAMBLED) from error
        raise InputError("truncated or damaged: its pixels cannot be decoded") from error
