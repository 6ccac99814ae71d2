import gzip
import json
import shutil
import struct

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from helpers import python, save_folder, save_nifti, visible_files
from oct_despeckle.diffusion.model import FORMAT_VERSION
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume
from oct_despeckle.locations import SHIPPED_MODEL

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".npy", ".dcm", ".png", ".bmp", ".jpg"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.002, 0.6, "text"])
def test_empty_truncated_and_mislabelled_files_are_named(small, tmp_path, refusal, suffix, kept):
    path = tmp_path / f"scan{suffix}"
    write_volume([path], Volume(small[0], "dw") if suffix in SUFFIXES[-3:] else Volume(small, "sdw"))
    content = path.read_bytes()
    path.write_bytes(b"not an image" if kept == "text" else content[: int(kept * len(content))])
    message = refusal("denoise", path, tmp_path / "out")
    assert f"{path}: " in message
    assert kept != 0 or "empty" in message
    assert list(tmp_path.iterdir()) == [path]


def test_a_gzipped_nifti_that_fails_its_checksum_is_refused(small, tmp_path, refusal):
    content = bytearray(gzip.compress(save_nifti(tmp_path / "a.nii", small).read_bytes(), compresslevel=0))
    content[-100] ^= 0xFF
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert "a.nii.gz: truncated or damaged" in refusal("denoise", tmp_path / "a.nii.gz", tmp_path / "out.nii")


def test_a_tiff_that_lost_its_last_pages_is_refused(small, tmp_path, refusal):
    first, *rest = map(Image.fromarray, small)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    content = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(content[: len(content) // 2])
    assert "truncated" in refusal("denoise", tmp_path / "a.tif", tmp_path / "out.tif")


def test_missing_unknown_and_empty_inputs(tmp_path, refusal):
    (tmp_path / "notes.txt").write_text("hello")
    assert "gone.nii: no such file" in refusal("denoise", tmp_path / "gone.nii", tmp_path / "out")
    assert "notes.txt: unknown kind of file" in refusal("denoise", tmp_path / "notes.txt", tmp_path / "out")
    assert "no scans in this folder" in refusal("denoise", tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_broken_or_doubled_scan_fails_its_volume(small, tmp_path, refusal):
    folder = save_folder(tmp_path / "in", small)
    shutil.copy(folder / "2.png", folder / "02.png")
    assert "02.png and 2.png are both scan 2" in refusal("denoise", folder, tmp_path / "out")
    (folder / "02.png").unlink()
    (folder / "3.png").write_bytes(b"")
    assert "3.png: the file is empty" in refusal("denoise", folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_oversized_files_are_refused_from_their_headers(tmp_path, refusal):
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 1000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "u1", "fortran_order": False, "shape": (3000,) * 3})
    (tmp_path / "a.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 3000 3000 1000\nencoding: raw\n\n")
    (tmp_path / "a.vol").write_bytes(struct.pack("<12s3I", b"HSF-OCT-103", 3000, 3000, 1000))
    for suffix in (".nii", ".npy", ".nrrd", ".vol"):
        assert "over the limit of 8,000,000,000 voxels" in refusal("denoise", tmp_path / f"a{suffix}", tmp_path / "out")


def test_pickles_are_never_loaded(tmp_path, refusal):
    np.save(tmp_path / "a.npy", np.array([{}, {}]), allow_pickle=True)
    assert "pickled" in refusal("denoise", tmp_path / "a.npy", tmp_path / "out")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--t", 101], "0 to 100"),
        (["--sample", "ddpm"], "unrecognized"),
        (["--eta", 3], "eta"),
        (["--format", "gif"], "gif"),
        (["--spacing", 1, 0, 1], "spacing must be"),
        (["--repeat-count", 4, "--repeats", "each"], "a.nii: --repeat-count 4 does not divide its 6 scans"),
        (["--device", "hpu"], "cannot use the device hpu"),
        (["--repeat-count", 0], "repeat_count must be"),
        (["--model", "~nouser/x"], "~nouser/x: there is no user called nouser"),
    ],
)
def test_bad_flags_are_refused_before_any_work(small, tmp_path, refusal, flags, cause):
    assert cause in refusal("denoise", save_nifti(tmp_path / "a.nii", small), tmp_path / "out", *flags)
    assert visible_files(tmp_path) == ["a.nii"]


def test_other_commands_refuse_bad_flags_and_homes_too(tmp_path, refusal):
    assert "--seed: must be a whole number" in refusal("train", tmp_path, tmp_path / "model", "--seed", -1)
    assert "no user called nouser" in refusal("inspect", "~nouser/x")
    assert "no user called nouser" in refusal("evaluate", tmp_path, "~nouser/x")


def test_help_and_flag_errors_load_nothing_heavy():
    code = "import sys; from oct_despeckle.cli import build_parser; build_parser().format_help(); print(*sys.modules)"
    assert not {"torch", "numpy", "monai", "SimpleITK"} & set(python("-c", code, check=True).stdout.split())


def flip_a_weight(folder):
    content = bytearray((folder / "model.pt").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "model.pt").write_bytes(content)


def edit_settings(**changes):
    def edit(folder):
        (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "model.pt").unlink(), "model.pt is missing"),
        (lambda folder: (folder / "model.pt").write_bytes(b"PK"), "model.pt: damaged"),
        (
            lambda folder: torch.save({"model": torch.load(folder / "model.pt")}, folder / "model.pt"),
            "model.pt: damaged",
        ),
        (flip_a_weight, "model.pt: damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json: damaged"),
        (edit_settings(format_version=FORMAT_VERSION + 1), "newer than this release"),
        (edit_settings(scheduler={"_target_": "builtins.print"}), "unknown 'builtins.print'"),
    ],
)
def test_unusable_models_are_refused_by_name(small, tmp_path, refusal, damage, cause):
    damage(shutil.copytree(SHIPPED_MODEL, tmp_path / "model"))
    source = save_nifti(tmp_path / "a.nii", small)
    assert cause in refusal("denoise", source, tmp_path / "out.nii", "--model", tmp_path / "model")
    assert not (tmp_path / "out.nii").exists()


def test_the_bundle_ends_on_bad_input_with_one_line_too(tmp_path):
    places = ("--dataset_dir", tmp_path, "--output_dir", tmp_path / "out")
    result = python("-m", "monai.bundle", "run", "--config_file", "configs/inference.json", *places)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1] == f"oct-despeckle: error: {tmp_path}: no scans in this folder"
