import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from ignite.engine import Events

from helpers import load, psnr, python, save_folder, save_nifti, spots
from oct_despeckle import InputError, denoise, workflows
from oct_despeckle.align.transforms import SelfFused
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.locations import SHIPPED_MODEL
from oct_despeckle.simulation.volumes import simulate
from oct_despeckle.training import adaptation, anatomy
from oct_despeckle.training.checkpoints import Resume
from oct_despeckle.training.conclusion import advice

STORED = Path(__file__).parent / "models"
QUICK = {
    "minutes": None,
    "batch_size": 2,
    "patch_size": 48,
    "radius": 1,
    "device": "cpu",
    "validate::dataset::count": 4,
}


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr(anatomy, "STACKS", anatomy.STACKS._replace(first=4))
    monkeypatch.setattr(adaptation, "VALIDATION_EYES", 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_folder(tmp_path_factory.mktemp("data"), simulate((10, 128, 96), seed=3).noisy)


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)


def same(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


def test_the_bundle_trains_and_its_inference_uses_that_model(data, tmp_path, cli):
    run = ("-m", "monai.bundle", "run")
    places = ("--dataset_dir", data, "--output_dir")
    configs = "['configs/train.json','configs/scratch.json']"
    settings = ("--steps", 3, "--batch_size", 2, "--radius", 1, "--device", "cpu")
    trained = python(*run, "training", "--config_file", configs, *places, tmp_path / "m", *settings, ranks=2)
    assert trained.returncode == 0, trained.stderr
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == ["model.json", "model.pt"]
    model = ("--model_dir", tmp_path / "m")
    used = python(*run, "inference", "--config_file", "configs/inference.json", *places, tmp_path / "out", *model)
    assert used.returncode == 0, used.stderr
    assert f"Model {tmp_path / 'm'}" in used.stderr
    cli("denoise", data, tmp_path / "cli", "--model", tmp_path / "m")
    assert np.array_equal(load(tmp_path / "out"), load(tmp_path / "cli"))
    assert np.array_equal(load(tmp_path / "out"), denoise(load(data), model=tmp_path / "m"))
    assert not np.array_equal(load(tmp_path / "out"), denoise(load(data)))


def test_training_from_scratch_learns(data, eye, tmp_path):
    for steps in (1, 120):
        workflows.run(["train", "scratch"], dataset_dir=data, output_dir=tmp_path / str(steps), steps=steps, **QUICK)
    untrained, trained = (psnr(denoise(eye.noisy, model=tmp_path / name), eye.truth) for name in ("1", "120"))
    assert trained > untrained + 1


def test_adaptation_that_does_harm_is_not_kept(data, tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        workflows.run(["train"], dataset_dir=data, output_dir=tmp_path / "m", steps=8, learning_rate=0.5, **QUICK)
    assert "did not help" in caplog.text
    assert same(weights(tmp_path / "m"), weights(SHIPPED_MODEL))


def test_held_out_scans_lie_apart_from_the_training_ones(data, tmp_path):
    (fused,) = workflows.build(["train"], ["fused"], dataset_dir=data, output_dir=tmp_path / "m", radius=2)
    assert min(fused.held_out[0].usable) - max(fused.training[0].usable) > 4


def test_a_target_keeps_what_only_its_scan_shows_and_hardly_any_of_its_noise(eye):
    (prepare,) = workflows.build(["train"], ["preprocessing"])
    lesions, scans = spots(90, 2), eye.noisy.astype(np.float32)
    scans[3] += lesions
    data = prepare({"volume": scans, "span": slice(None)})
    without = SelfFused(include_target=False)(data)["label"]
    scale = fit_scale(scans)
    added = np.nan_to_num(data["label"] - without) * (scale.high - scale.low) / 2
    assert (added[3] * lesions).sum() / (lesions**2).sum() > 0.6
    noise = (eye.noisy - eye.truth)[[0, 6]]
    assert (added[[0, 6]] * noise).sum() / (noise**2).sum() < 0.005  # a target that included its scan would hold 0.25


def test_a_stopped_run_resumes_to_the_same_weights(data, tmp_path, caplog):
    settings = {"dataset_dir": data, "steps": 9, "epoch_steps": 3, "cache_dir": tmp_path / "cache", **QUICK}
    workflows.run(["train", "scratch"], output_dir=tmp_path / "whole", **settings)
    cached = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npy")}

    def power_cut():
        raise KeyboardInterrupt

    _, trainer = workflows.build(
        ["train", "scratch"], ["initialize::1", "train::trainer"], output_dir=tmp_path / "cut", **settings
    )
    trainer.add_event_handler(Events.ITERATION_STARTED(once=5), power_cut)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert not (tmp_path / "cut").exists()
    with caplog.at_level(logging.INFO):
        workflows.run(["train", "scratch"], output_dir=tmp_path / "cut", **settings)
    assert "Resuming at step 3" in caplog.text
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "cut"))
    assert cached and cached == {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npy")}


@pytest.mark.parametrize("initial_model", [STORED / "format-1", SHIPPED_MODEL])
def test_a_checkpoint_stored_in_format_1_continues(data, tmp_path, initial_model):
    """It is of the stored model's adaptation, after 3 steps."""
    checkpoint = STORED / "checkpoint-1.pt"
    settings = {"dataset_dir": data, "output_dir": tmp_path / "m", "steps": 6, "epoch_steps": 3, **QUICK}
    settings |= {"make_network::channels": [4, 4, 8], "make_network::num_res_blocks": [0, 1, 1]}
    settings |= {"initial_model": initial_model, "resume": checkpoint}
    trainer, averaged, optimizer = workflows.build(
        ["train"], ["train::trainer", "final_network", "optimizer"], **settings
    )
    saved, checked = torch.load(checkpoint, weights_only=True), []

    @trainer.on(Events.ITERATION_STARTED(once=4))
    def check():
        assert same(saved["network"], trainer.network.state_dict())
        assert same(saved["final_network"], averaged.state_dict())
        assert same(saved["optimizer"]["state"][0], optimizer.state_dict()["state"][0])
        checked.append(True)

    trainer.run()
    assert checked
    assert trainer.state.iteration == 6
    assert checkpoint.is_file()
    assert load_model(tmp_path / "m").network.stride == 8


def test_a_loss_that_is_not_finite_stops_the_run(data, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        workflows.run(
            ["train", "scratch"], dataset_dir=data, output_dir=tmp_path / "m", steps=9, learning_rate=1e12, **QUICK
        )
    assert not (tmp_path / "m").exists()


def test_the_papers_recipe_has_the_papers_settings_and_runs(data, tmp_path):
    settings = {"dataset_dir": data, "output_dir": tmp_path / "m", "device": "cpu"}
    trainer, dataset = workflows.build(["train", "paper"], ["train::trainer", "train::dataset"], **settings)
    assert sum(weight.numel() for weight in trainer.network.parameters()) == pytest.approx(2.16e6, rel=0.01)
    assert (type(trainer.optimizer), trainer.state.max_epochs, trainer.state.epoch_length) == (torch.optim.Adam, 500, 5)
    assert len(workflows.build(["train", "paper"], ["preprocessing"])[0].transforms) == 3  # fusion alone is the target
    assert dataset[0]["label"].shape == (1, 512, 512)

    trainer, optimizer = workflows.build(
        ["train", "paper"],
        ["train::trainer", "optimizer"],
        **settings,
        pad_to=0,
        epochs=6,
        epoch_steps=1,
        val_interval=9,
    )
    trainer.run()
    assert optimizer.param_groups[0]["lr"] == 5e-5
    assert load_model(tmp_path / "m").scheduler.prediction_type == "epsilon"
    scan = load(data)[0].astype(np.float32)
    assert 0 < np.abs(denoise(scan, model=tmp_path / "m", t=40) - scan).mean() < 10


def test_pretraining_needs_no_data_and_declares_the_shipped_network(tmp_path):
    workflows.run(["train", "pretrain"], output_dir=tmp_path / "m", steps=2, **QUICK)
    ours, shipped = (json.loads((folder / "model.json").read_text()) for folder in (tmp_path / "m", SHIPPED_MODEL))
    assert (ours["training"]["data"], ours["training"]["parent_sha256"]) == ("simulated", None)
    assert {**ours, "training": None} == {**shipped, "training": None}


@pytest.mark.parametrize(
    "setting", [{"patch_size": 100}, {"patch_size": 288}, {"patch_size": 49}, {"make_network::neighbours": 2}]
)
def test_other_patch_sizes_and_neighbours_train_and_denoise(data, small, tmp_path, setting):
    workflows.run(["train", "scratch"], dataset_dir=data, output_dir=tmp_path / "m", steps=2, **QUICK | setting)
    assert denoise(small, model=tmp_path / "m", uncertainty=True)[1].min() > 0


def test_a_checkpoint_belongs_to_its_data(data, tmp_path):
    other = save_folder(tmp_path / "other", load(data)[:, :, ::-1])

    def checkpoint(folder):
        settings = {"dataset_dir": folder, "output_dir": tmp_path / "m", **QUICK}
        (handlers,) = workflows.build(["train"], ["train::handlers"], **settings)
        return next(handler.path for handler in handlers if isinstance(handler, Resume))

    assert checkpoint(data) == checkpoint(shutil.copytree(data, tmp_path / "copy")) != checkpoint(other)


def test_adapting_trains_the_context_and_ends_with_an_answer(data, tmp_path, caplog):
    settings = {"dataset_dir": data, "output_dir": tmp_path / "m", "steps": 6, **QUICK}
    (trainer,) = workflows.build(["train"], ["train::trainer"], **settings | {"output_dir": tmp_path / "first"})
    trainer.run()
    changed = {
        name for name, value in trainer.network.state_dict().items() if not value.equal(weights(SHIPPED_MODEL)[name])
    }
    assert {"trust.own.weight", "detail.weight", "out.error.0.weight"} <= changed

    with caplog.at_level(logging.INFO):
        workflows.run(["train"], **settings)
    assert "do not need it" in caplog.messages[-1] or "Use it" in caplog.messages[-1]
    assert (tmp_path / "m.work/before-after.png").is_file()
    history = load_model(tmp_path / "m").training
    assert history["parent_sha256"] == load_model(SHIPPED_MODEL).sha256
    assert (history["volumes"], history["steps"], history["settings"]["patch_size"]) == (1, 6, 48)
    assert {"fibres_kept", "lesions_kept", "specks", "coverage"} <= history["validation"]["final"].keys()
    assert str(data.parent) not in (tmp_path / "m/model.json").read_text()


def test_the_answer_follows_the_gain():
    initial = {"psnr": 30, "known_truth_psnr": 35, "lesions_kept": 0.8, "fibres_kept": 0.7}
    answers = [advice(initial, {**initial, "psnr": psnr}, Path("m")) for psnr in (30, 30.01, 30.2)]
    assert ["did not help" in answers[0], "too little" in answers[1], "gains 0.20 dB" in answers[2]] == [True] * 3
    assert ["Use it, with --model m" in answer for answer in answers] == [False, False, True]


def test_models_are_never_overwritten_and_useless_data_is_explained(data, tmp_path, refusal, eye):
    assert "already holds a model" in refusal("train", data, SHIPPED_MODEL)
    assert "already holds a model" in refusal("train", data, shutil.copytree(SHIPPED_MODEL, tmp_path / "old"))
    assert "minutes must be" in refusal("train", data, tmp_path / "m", "--minutes", 0)
    copies = save_nifti(tmp_path / "copies.nii", eye.noisy[[0] * 4])
    assert "no scans have usable neighbours" in refusal("train", copies, tmp_path / "m")
    assert not (tmp_path / "m").exists()
