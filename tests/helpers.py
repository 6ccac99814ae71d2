import subprocess
import sys

import nibabel
import numpy as np
from PIL import Image

from oct_despeckle.cohort.discovery import discover
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.locations import BUNDLE_ROOT


def psnr(image, truth):
    return 10 * np.log10(255**2 / np.mean((np.asarray(image, float) - truth) ** 2))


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


def python(*arguments, ranks=1, **options):
    """A fresh interpreter, or several under torchrun, at the root of the bundle."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(launcher if ranks > 1 else []), *map(str, arguments)]
    return subprocess.run(command, cwd=BUNDLE_ROOT, capture_output=True, text=True, **options)
