"""The archive and the wheel, away from the checkout and on the newest Python. `make test-package` sets that up."""

import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from helpers import load, save_nifti
from oct_despeckle import denoise
from oct_despeckle.locations import BUNDLE_ROOT, PACKAGE
from oct_despeckle.simulation.volumes import simulate

BIN = BUNDLE_ROOT / ".venv-package/bin"


def run(folder, program, *arguments):
    result = subprocess.run([BIN / program, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "leaked" not in result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def without_the_project(tmp_path):
    run(tmp_path, "pip", "uninstall", "-y", "oct-despeckle")
    assert run(tmp_path, "python", "-c", "import importlib.util as u; print(u.find_spec('oct_despeckle'))") == "None\n"


@pytest.fixture
def source(tmp_path):
    return save_nifti(tmp_path / "in.nii", simulate((14, 128, 96)).noisy)


CHECKS = """
import torch
from monai.bundle import ConfigWorkflow, ckpt_export, load, verify_net_in_out

for name in ("train", "inference"):
    workflow = ConfigWorkflow(f"shared/configs/{name}.json", workflow_type=name[:5], bundle_root="shared")
    workflow.initialize()
    assert not workflow.check_properties()
verify_net_in_out("network_def", "shared/configs/metadata.json", "shared/configs/inference.json", bundle_root="shared")
ckpt_export(
    "network_def", "traced.ts", "shared/models/model.pt", "shared/configs/metadata.json",
    "shared/configs/inference.json", use_trace=True, bundle_root="shared",
)
loaded, saved = load("shared", bundle_dir=".").state_dict(), torch.load("shared/models/model.pt")
assert loaded.keys() == saved.keys() and all(torch.equal(loaded[key], saved[key]) for key in saved)
"""


@pytest.mark.parametrize("model", ["models", "tests/models/format-1"])
def test_the_archive_is_a_bundle_on_its_own(source, tmp_path, cli, model):
    cli("export", tmp_path / "shared.zip", "--model", BUNDLE_ROOT / model)
    shutil.unpack_archive(tmp_path / "shared.zip", tmp_path)
    run(tmp_path, "python", "-c", CHECKS)
    bundle = ("python", "-m", "monai.bundle", "run")
    places = ("--dataset_dir", source, "--output_dir")
    run(
        tmp_path,
        *bundle,
        "inference",
        "--config_file",
        "shared/configs/inference.json",
        "--bundle_root",
        "shared",
        *places,
        "out",
    )
    assert np.array_equal(load(tmp_path / "out"), denoise(load(source), model=BUNDLE_ROOT / model))
    if model != "models":
        run(
            tmp_path / "shared",
            *bundle,
            "training",
            "--config_file",
            "configs/train.json",
            *places,
            "../m",
            "--steps",
            2,
            "--radius",
            1,
            "--batch_size",
            2,
        )
        assert (tmp_path / "m/model.pt").is_file()


def test_the_wheel_denoises_trains_and_exports_from_any_folder(source, tmp_path):
    run(tmp_path, "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, BUNDLE_ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    files = [path for path in PACKAGE.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.relative_to(PACKAGE.parent).as_posix() for path in files} <= set(zipfile.ZipFile(wheel).namelist())
    assert "Successfully installed oct-despeckle" in run(tmp_path, "pip", "install", "--no-index", wheel)
    run(tmp_path, "oct-despeckle", "train", source, "mine", "--steps", 2)
    run(tmp_path, "oct-despeckle", "export", "mine.zip", "--model", "mine")
    card = zipfile.ZipFile(tmp_path / "mine.zip").read("mine/docs/README.md").decode()
    assert " B-scans in 1 volume," in card and "started from oct-despeckle's own weights" in card
    assert "Before training" in card and str(tmp_path) not in card
    run(tmp_path, "oct-despeckle", "denoise", source, "out.nii")
    assert np.array_equal(load(tmp_path / "out.nii"), denoise(load(source)))


@pytest.mark.skipif(not (BUNDLE_ROOT / ".git").exists(), reason="needs a git checkout")
def test_it_installs_from_a_git_url_and_names_a_library_that_it_lacks(source, tmp_path):
    run(tmp_path, "pip", "install", "--only-binary", ":all:", f"git+{BUNDLE_ROOT.as_uri()}")
    run(tmp_path, "oct-despeckle", "denoise", source, "out.nii")
    assert load(tmp_path / "out.nii").std() < load(source).std()
    (tmp_path / "eye.fda").write_bytes(b"FOCTFDA" + bytes(100))
    refused = subprocess.run(
        [BIN / "oct-despeckle", "denoise", "eye.fda", "eye.nii"], cwd=tmp_path, capture_output=True, text=True
    )
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    assert all(words in refused.stderr.splitlines()[-1] for words in ("eye.fda", "oct-converter", "use Python 3.14"))
