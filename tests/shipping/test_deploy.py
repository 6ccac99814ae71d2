"""The MONAI Deploy application, run for real. `make test-deploy` sets up its environment."""

import shutil
import subprocess

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from helpers import load, save_dicom
from oct_despeckle.locations import BUNDLE_ROOT


def deploy(folder, *arguments):
    return subprocess.run([BUNDLE_ROOT / "scripts/deploy/run", *arguments], cwd=folder, capture_output=True, text=True)


def test_its_pixels_equal_the_command_lines(eye, tmp_path, cli):
    (tmp_path / "in/each").mkdir(parents=True)
    save_dicom(tmp_path / "in/deep.dcm", eye.noisy.astype(np.uint16) * 16)
    series = generate_uid()
    for number, scan in enumerate(eye.noisy[:3], 1):
        save_dicom(tmp_path / f"in/each/IM{number}", scan, series, number)
    result = deploy(tmp_path, "-i", "in", "-o", "out")
    assert result.returncode == 0, result.stderr
    cli("denoise", tmp_path / "in", tmp_path / "cli")
    for name in ("deep.dcm", "each"):
        assert np.array_equal(load(tmp_path / "out" / name), load(tmp_path / "cli" / name))
        assert not np.array_equal(load(tmp_path / "out" / name), load(tmp_path / "in" / name))
    assert load(tmp_path / "out/deep.dcm").max() > 3000
    assert pydicom.dcmread(tmp_path / "out/deep.dcm").ImageType[0] == "DERIVED"


def test_it_runs_an_exported_model_and_reports_a_broken_series(eye, tmp_path, cli):
    stored = BUNDLE_ROOT / "tests/models/format-1"
    cli("export", tmp_path / "mine.zip", "--model", stored)
    shutil.unpack_archive(tmp_path / "mine.zip", tmp_path)
    (tmp_path / "in").mkdir()
    source = save_dicom(tmp_path / "in/b.dcm", eye.noisy.astype(np.uint16) * 16)
    (tmp_path / "in/a.dcm").write_bytes(source.read_bytes()[:9000])
    result = deploy(tmp_path, "-i", "in", "-o", "out", "-m", "mine")
    assert result.returncode == 1
    assert "1 done, 1 failed" in result.stderr, result.stderr
    cli("denoise", source, tmp_path / "cli.dcm", "--model", stored)
    assert np.array_equal(load(tmp_path / "out/b.dcm"), load(tmp_path / "cli.dcm"))
