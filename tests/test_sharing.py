import hashlib
import json
import re
import shutil
import sys
import tomllib
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ConfigWorkflow, load, verify_metadata
from packaging.requirements import Requirement

from oct_despeckle import __version__, denoise, workflows
from oct_despeckle.diffusion.model import load_model, save_model
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.locations import BUNDLE_ROOT, CONFIGS, PACKAGE, SHIPPED_MODEL

STORED = BUNDLE_ROOT / "tests/models"
PROJECT = tomllib.loads((BUNDLE_ROOT / "pyproject.toml").read_text())["project"]
RANGES = [Requirement(text) for text in PROJECT["dependencies"]]


@pytest.fixture(scope="module")
def paper_model(tmp_path_factory):
    """The paper's kind of network, small, with random weights in place of the zeros that it starts with."""
    folder = tmp_path_factory.mktemp("paper")
    small = {
        "make_network::channels": [32, 32, 32, 32],
        "make_network::num_res_blocks": 1,
        "make_network::num_head_channels": 32,
    }
    network, settings = workflows.build(["train", "paper"], ["network_def", "model_settings"], **small)
    generator = torch.Generator().manual_seed(0)
    save_model(
        folder,
        {k: v + 0.03 * torch.randn(v.shape, generator=generator) for k, v in network.state_dict().items()},
        settings,
    )
    return folder


def test_a_model_stored_in_format_1_gives_what_it_gave():
    scans = (np.arange(3 * 48 * 40).reshape(3, 48, 40) ** 2 % 251).astype(np.float32)
    result = denoise(scans, model=STORED / "format-1", t=100, context=False, precision="float32")
    np.testing.assert_allclose(result[1, ::16, ::16], json.loads((STORED / "format-1.json").read_text()), atol=0.01)


def open_export(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda scans, t: torch.from_numpy(*session.run(None, {"scans": scans.numpy(), "t": t.numpy()}))
    return torch.export.load(path).module() if path.suffix == ".pt2" else torch.jit.load(path)


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        ("shipped", ".onnx"),
        ("shipped", ".pt2"),
        ("shipped", ".ts"),
        ("format-1", ".ts"),
        ("paper", ".onnx"),
    ],
)
def test_portable_models_match_at_any_size_and_name_no_device(eye, paper_model, tmp_path, cli, suffix, kind):
    path, model = tmp_path / f"model{suffix}", {"shipped": SHIPPED_MODEL, "paper": paper_model}.get(kind, STORED / kind)
    cli("export", path, "--model", model)
    assert not any(place.encode() in path.read_bytes() for place in (str(BUNDLE_ROOT), sys.prefix))
    step = open_export(path)
    for scans in (eye.noisy[:1, 9:150, :101], eye.noisy[:3, :, :70])[: 1 if kind == "paper" else 2]:
        (inferer,), scale = workflows.build(["inference"], ["inferer"]), fit_scale(scans)
        unit = torch.from_numpy(np.stack([scale.to_unit(scan) for scan in scans])[:, None])
        t = torch.full((len(scans),), inferer.noise_step(scale))
        clean, floats = step(unit, t).numpy(), scans.astype(np.float32)
        assert clean.shape == unit.shape
        restored = [scale.restore(one[0], scan) for one, scan in zip(clean, floats, strict=True)]
        assert np.abs(restored - denoise(floats, model=model, context=False, precision="float32")).max() < 0.05
    if suffix != ".onnx":
        assert not re.search("Device|device *[=(]", str(step.inlined_graph) if suffix == ".ts" else step.code)
    if suffix == ".pt2":
        assert step.to("meta")(unit.to("meta"), t.to("meta")).is_meta


def test_torchscript_is_refused_by_a_torch_without_it(tmp_path, refusal, monkeypatch):
    monkeypatch.delattr(torch.jit, "trace")
    assert "has no TorchScript; export to .pt2" in refusal("export", tmp_path / "model.ts")
    assert not list(tmp_path.iterdir())


def exported_texts(folder, cli, training):
    """The card and metadata of a model whose `model.json` has this record of its training."""
    model = shutil.copytree(STORED / "format-1", folder / "model")
    settings = json.loads((model / "model.json").read_text()) | ({"training": training} if training else {})
    (model / "model.json").write_text(json.dumps(settings))
    cli("export", folder / "mine.zip", "--model", model)
    with zipfile.ZipFile(folder / "mine.zip") as archive:
        return archive.read("mine/docs/README.md").decode(), json.loads(archive.read("mine/configs/metadata.json"))


def test_an_adapted_models_card_tells_its_own_history(tmp_path, cli):
    parent, figures = load_model(SHIPPED_MODEL).sha256, {"initial": {"psnr": 31.25}, "final": {"psnr": 32.123456}}
    training = {"parent_sha256": parent, "volumes": 3, "scans": 147, "steps": 820, "data": "user"}
    training |= {"settings": {"learning_rate": 0.00025, "note": "a|b`\n<script>"}, "validation": figures}
    card, metadata = exported_texts(tmp_path, cli, training)
    assert f"oct-despeckle's own weights, with the hash `{parent}`" in card
    assert "147 B-scans in 3 volumes" in card and "147 B-scans in 3 volumes" in metadata["data_source"]
    assert "| `psnr` | `31.25` | `32.123` |" in card
    assert "| `learning_rate` | `0.00025` |\n| `note` | `a b <script>` |\n| `steps` | `820` |" in card
    assert (metadata["training"], metadata["eval_metrics"]) == (training, figures["final"])
    assert "no patient data" not in card and "BM3D" not in card
    shipped = (BUNDLE_ROOT / "docs/README.md").read_text()
    assert re.findall("(?m)^#+ .*", card) == re.findall("(?m)^#+ .*", shipped)


@pytest.mark.parametrize("training", [None, {"scans": "many", "validation": [1], "settings": 2}])
def test_a_model_without_a_sound_record_is_not_said_to_be_free_of_patient_data(tmp_path, cli, training):
    card, metadata = exported_texts(tmp_path, cli, training)
    assert "may be patient data" in card and "may be patient data" in metadata["data_source"]
    assert "No figures were recorded" in card and "no patient data" not in card


def test_the_shipped_archive_holds_the_card_and_the_whole_package(tmp_path, cli):
    cli("export", tmp_path / "ours.zip")
    with zipfile.ZipFile(tmp_path / "ours.zip") as archive:
        assert archive.read("ours/docs/README.md").decode() == (BUNDLE_ROOT / "docs/README.md").read_text()
        files = [path for path in PACKAGE.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
        assert {f"ours/{path.relative_to(PACKAGE.parent).as_posix()}" for path in files} <= set(archive.namelist())


def test_an_archive_holds_the_model_and_nothing_private(paper_model, tmp_path, cli, refusal, monkeypatch):
    model = shutil.copytree(paper_model, tmp_path / "Zebedee")
    (model / "Zebedee.png").write_bytes(b"Zebedee")
    cli("export", tmp_path / "mine.zip", "--model", model)
    assert "already exists" in refusal("export", tmp_path / "mine.zip")
    with zipfile.ZipFile(tmp_path / "mine.zip") as archive:
        everything = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
        archive.extractall(tmp_path)
    assert not any(text.encode() in everything for text in ("Zebedee", str(tmp_path), str(BUNDLE_ROOT)))
    assert "trained by the person who shared them" in (tmp_path / "mine/docs/README.md").read_text()
    listed = (tmp_path / "mine/large_files.yml").read_text()
    assert '"models/model.pt"' in listed and hashlib.sha256((model / "model.pt").read_bytes()).hexdigest() in listed
    monkeypatch.setattr(sys, "path", sys.path.copy())
    loaded = load("mine", bundle_dir=tmp_path).state_dict()
    assert all(torch.equal(loaded[key].cpu(), value) for key, value in load_model(model).network.state_dict().items())


@pytest.mark.parametrize("name", ["train", "inference"])
def test_the_configs_have_the_properties_that_the_zoo_asks_for(name, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    workflow = ConfigWorkflow(str(CONFIGS / f"{name}.json"), logging_file=False, workflow_type=name[:5])
    workflow.initialize()
    assert not workflow.check_properties()


def on(requirements, python, system="linux", machine="x86_64"):
    facts = {"python_version": python, "sys_platform": system, "platform_machine": machine}
    return [wanted for wanted in requirements if not wanted.marker or wanted.marker.evaluate(facts)]


def pinned(*where):
    lines = (BUNDLE_ROOT / "requirements.txt").read_text().splitlines()
    return on([Requirement(line) for line in lines if not line.startswith("#")], *where)


@pytest.mark.parametrize("python", ["3.13", "3.14", "3.15"])
@pytest.mark.parametrize("machine", ["linux x86_64", "linux aarch64", "darwin arm64", "win32 AMD64", "win32 ARM64"])
def test_each_range_has_one_pin_within_it(python, machine):
    pins, ranges = pinned(python, *machine.split()), on(RANGES, python, *machine.split())
    assert [pin.name for pin in pins] == [wanted.name for wanted in ranges]
    assert all(next(iter(pin.specifier)).version in wanted.specifier for pin, wanted in zip(pins, ranges, strict=True))
    names = {pin.name for pin in pins}
    assert ("python-gdcm" in names) == (python != "3.15")
    assert ("openvino" in names) == (machine in ("linux x86_64", "darwin arm64", "win32 AMD64"))


def test_the_metadata_agrees_with_the_package():
    metadata = json.loads((CONFIGS / "metadata.json").read_text())
    pins = {pin.name: next(iter(pin.specifier)).version for pin in pinned("3.14")}
    core = {
        "monai": metadata["monai_version"],
        "torch": metadata["pytorch_version"],
        "numpy": metadata["numpy_version"],
    }
    assert core | metadata["required_packages_version"] == pins
    assert metadata["version"] == __version__
    assert __version__ in metadata["changelog"]
    for name in ("CITATION.cff", "scripts/deploy/app.yaml"):
        assert re.search(rf"(?m)^ *version: {re.escape(__version__)}$", (BUNDLE_ROOT / name).read_text())


def test_the_metadata_fits_monais_schema(real_data):
    verify_metadata(str(CONFIGS / "metadata.json"), str(real_data / "formats/meta_schema_20240725.json"))
