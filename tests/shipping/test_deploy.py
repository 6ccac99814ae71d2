"""The MONAI Deploy application, run for real. `make test-deploy` sets up its environment."""

import json
import os
import shutil
import subprocess

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from helpers import load, save_dicom
from oct_despeckle import denoise
from oct_despeckle.locations import BUNDLE_ROOT


def deploy(folder, *arguments, **env):
    return subprocess.run(
        [BUNDLE_ROOT / "scripts/deploy/run", *arguments],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )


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


def test_it_takes_every_series_of_a_folder_with_the_model_of_another_release(eye, tmp_path, cli):
    (tmp_path / "in").mkdir()
    for first, series in ((0, generate_uid()), (3, generate_uid())):
        for index in range(first, first + 3):
            save_dicom(tmp_path / f"in/IM{index}.dcm", eye.noisy[index], series, index + 1)
    stored = shutil.copytree(BUNDLE_ROOT / "tests/models/format-1", tmp_path / "old/models")
    (tmp_path / "old/configs").mkdir()
    (tmp_path / "old/configs/metadata.json").write_text(json.dumps({"version": "0.1.0"}))
    result = deploy(tmp_path, "-i", "in", "-o", "out", "-m", "old")
    assert result.returncode == 0 and "is of release 0.1.0" in result.stderr, result.stderr
    written = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").rglob("*.dcm"))]
    assert len({dataset.SeriesInstanceUID for dataset in written}) == 2
    expected = [denoise(eye.noisy[first : first + 3], model=stored) for first in (0, 3)]
    assert np.array_equal([dataset.pixel_array for dataset in written], np.concatenate(expected))


def test_the_sdks_own_operator_runs_the_bundle(eye, tmp_path, cli):
    cli("export", tmp_path / "ours.zip")
    shutil.unpack_archive(tmp_path / "ours.zip", tmp_path)
    scans = eye.noisy.astype(np.float32)
    np.save(tmp_path / "in.npy", scans)
    app = str(BUNDLE_ROOT / "tests/shipping/stock_operator.py")
    result = deploy(tmp_path / "ours", "../in.npy", "../out.npy", OCT_DESPECKLE_APP=app)
    assert result.returncode == 0, result.stderr
    assert np.array_equal(np.load(tmp_path / "out.npy"), denoise(scans))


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
