import csv
import subprocess
import sys

import nibabel
import numpy as np
import pydicom
from PIL import Image
from pydicom.uid import generate_uid
from scipy.ndimage import gaussian_filter

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.locations import BUNDLE_ROOT


def psnr(image, truth):
    return 10 * np.log10(255**2 / np.mean((np.asarray(image, float) - truth) ** 2))


def spots(peak, sigma):
    """Small lesions for a scan of the `eye` fixture."""
    grid = np.zeros((160, 128))
    grid[20::40, 24::40] = 1
    grid = gaussian_filter(grid, sigma)
    return peak * grid / grid.max()


def save_folder(folder, scans, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, scan in enumerate(scans, 1):
        Image.fromarray(scan).save(folder / name.format(number))
    return folder


def save_nifti(path, scans):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(scans.T, np.eye(4)), path)
    return path


def load(path):
    """The one volume at a path, as (scans, rows, columns)."""
    (source,) = discover(path)
    return read_volumes(source.paths)[0].scans[0]


def visible_files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def table(folder):
    with (folder / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {name: (folder / name).read_bytes() for name in visible_files(folder)}


def make_tree(root, small, count):
    for number in range(count):
        save_nifti(root / f"device {number % 2}" / f"eye{number}.nii.gz", np.roll(small, number, axis=2))
    return root


def python(*arguments, ranks=1, **options):
    """A fresh interpreter, or several under torchrun, at the root of the bundle."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(launcher if ranks > 1 else []), *map(str, arguments)]
    return subprocess.run(command, cwd=BUNDLE_ROOT, capture_output=True, text=True, **options)


def save_dicom(path, scans, series=None, number=1, compression=None):
    """An original, 8-bit or 12-bit Ophthalmic Tomography object."""
    axes = "sdw"[-scans.ndim :]
    write_volume([path], Volume(scans, axes, spacing=(0.05, 0.004, 0.012)[-len(axes) :], laterality="L"))
    dataset, bits = pydicom.dcmread(path), min(12, 8 * scans.itemsize)
    dataset.update({"PatientName": "Test^Ünïcode", "PatientID": "007", "SpecificCharacterSet": "ISO_IR 192"})
    dataset.update(
        {"ImageType": ["ORIGINAL", "PRIMARY"], "AcquisitionDuration": 2.0, "BitsStored": bits, "HighBit": bits - 1}
    )
    dataset.update({"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": series or generate_uid()})
    dataset.InstanceNumber = number
    if compression:
        dataset.compress(compression)
    dataset.save_as(path, enforce_file_format=True)
    return path
