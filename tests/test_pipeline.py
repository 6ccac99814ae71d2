"""The bundle's lists are real: what a MONAI user puts into the inference config takes effect."""

import json
import os
from collections import Counter

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from ignite.engine import Events
from monai.data import MetaTensor
from monai.handlers import from_engine

from helpers import load, make_tree, save_dicom, save_folder, save_nifti, table, visible_files
from oct_despeckle import denoise, self_fuse, workflows
from oct_despeckle.errors import InputError
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.inference.inferer import DespeckleInferer
from oct_despeckle.locations import BUNDLE_ROOT


def evaluator(source, output, *, before=(), after=(), **overrides):
    """With more transforms after the loader, and before the saver."""
    parser = workflows.parse(["inference"], dataset_dir=source, output_dir=output, **overrides)
    parser["preprocessing::transforms"] = [*parser["preprocessing::transforms"], *before]
    parser["postprocessing::transforms"] = [*after, *parser["postprocessing::transforms"]]
    return parser.get_parsed_content("evaluator")


def flip(key):
    return {"_target_": "Flipd", "keys": key, "spatial_axis": 2}


def test_the_loader_takes_a_path_and_gives_a_meta_tensor(small, tmp_path):
    (preprocessing,) = workflows.build(["inference"], ["preprocessing"])
    image = preprocessing({"image": str(save_folder(tmp_path, small))})["image"]
    assert isinstance(image, MetaTensor)
    assert np.array_equal(image.array, small[None])


@pytest.mark.parametrize("dtype", ["u1", "u2", ">f4"])
def test_stock_transforms_take_effect_in_either_list_and_count_as_settings(small, tmp_path, dtype):
    scans, source, output = small.astype(dtype), tmp_path / "a.npy", tmp_path / "b.npy"
    np.save(source, scans)
    evaluator(source, output, before=[flip("image")]).run()
    assert np.array_equal(np.load(output), denoise(scans[..., ::-1]))
    evaluator(source, output, after=[flip("image"), flip("pred")]).run()
    assert np.array_equal(np.load(output), denoise(scans)[..., ::-1])


def test_a_result_is_redone_when_the_percentiles_change(small, tmp_path):
    source, output = save_nifti(tmp_path / "a.nii", small), tmp_path / "b.nii"
    evaluator(source, output).run()
    first = load(output)
    evaluator(source, output, **{"inferer::scale::percentiles": [10, 90]}).run()
    assert not np.array_equal(load(output), first)


def test_a_stock_inferer_gets_one_channel_scans(small, tmp_path):
    source, stock = save_folder(tmp_path / "in", small), {"_target_": "SimpleInferer"}
    pool = {"_target_": "torch.nn.MaxPool2d", "kernel_size": 3, "stride": 1, "padding": 1}
    evaluator(source, tmp_path / "pooled", inferer=stock, network_def=pool).run()
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(small).float(), 3, 1, 1)
    assert np.array_equal(load(tmp_path / "pooled"), expected)
    to_unit = {"_target_": "ScaleIntensityRanged", "keys": "image", "a_min": 0, "a_max": 255, "b_min": -1, "b_max": 1}
    back = {"_target_": "ScaleIntensityRanged", "keys": "pred", "a_min": -1, "a_max": 1, "b_min": 0, "b_max": 255}
    evaluator(source, tmp_path / "ours", inferer=stock, before=[to_unit], after=[back]).run()
    assert (
        np.abs(load(tmp_path / "ours") - denoise(small).astype(float)).mean()
        < np.abs(small - denoise(small).astype(float)).mean() / 3
    )


def test_handlers_see_each_result_and_no_failure(small, tmp_path):
    root, seen = make_tree(tmp_path / "in", small, 2), []
    (root / "broken.nii").touch()
    engine = evaluator(root, tmp_path / "out")
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.extend(from_engine("pred")(engine.state.output)))
    with pytest.raises(InputError, match="2 done, 1 failed"):
        engine.run()
    assert len(seen) == 2
    assert np.array_equal(seen[0].array[0], load(tmp_path / "out/device 0/eye0.nii.gz"))


def test_a_transforms_own_error_is_told_in_place_of_monais_wrapping(small, tmp_path):
    source = save_nifti(tmp_path / "a.nii", small)
    with pytest.raises(InputError, match=r"a\.nii: .*label.*missing"):
        evaluator(source, tmp_path / "b.nii", before=[flip("label")]).run()


def test_fusion_is_the_same_loop_with_another_inferer(small, tmp_path, cli, caplog):
    save_nifti(tmp_path / "in/a.nii", small)
    save_folder(tmp_path / "in", small[:1])
    cli("fuse", tmp_path / "in", tmp_path / "out", "--radius", 1)
    assert np.array_equal(load(tmp_path / "out/a.nii"), self_fuse(small, radius=1))
    assert "skipped: a single scan has no neighbours" in caplog.text


def test_the_record_says_what_ran_and_the_methods_paragraph_repeats_it(small, tmp_path, cli):
    cli("denoise", make_tree(tmp_path / "in", small, 2), tmp_path / "out", "--steps", 2, "--precision", "float32")
    text = (tmp_path / "out/device 0/eye0.nii.gz.provenance.json").read_text()
    record, methods = json.loads(text), (tmp_path / "out/methods.txt").read_text()
    (series,) = record["series"]
    assert (series["scale"], series["precision"], record["libraries"]["torch"]) == (
        "log",
        "float32",
        torch.__version__.split("+")[0],
    )
    assert series["neighbours_used"] > 0
    assert "device 0" not in text + methods
    for fact in (
        "2 OCT volumes",
        record["model_sha256"][:12],
        "2 steps",
        f"float32, with the {series['engine']}",
        "Hu D",
    ):
        assert fact in methods


def loose_scans(folder, small, count):
    for number in range(count):
        save_folder(folder, [small[number % 6, :, number % 7 :]], f"eye{number // 3}-{number % 3}.png")
    return folder


def test_loose_scans_go_side_by_side_and_give_what_each_gives_alone(small, tmp_path, cli, monkeypatch):
    groups, many = [], DespeckleInferer.despeckle_many
    monkeypatch.setattr(DespeckleInferer, "despeckle_many", lambda *given: groups.append(len(given[1])) or many(*given))
    cli("denoise", loose_scans(tmp_path / "in", small, 5), tmp_path / "out")
    assert groups == [5]
    for row in table(tmp_path / "out"):
        assert np.array_equal(load(tmp_path / "out" / row["output"]), denoise(load(tmp_path / "in" / row["input"])))


def test_the_work_for_each_loose_file_does_not_grow_with_their_number(small, tmp_path, cli, monkeypatch):
    calls = Counter()

    def counted(name, function):
        return lambda *arguments, **options: calls.update([name]) or function(*arguments, **options)

    for name in ("stat", "lstat", "scandir", "listdir", "replace"):
        monkeypatch.setattr(os, name, counted(name, getattr(os, name)))
    totals = []
    for count in (6, 24):
        folder = loose_scans(tmp_path / str(count), small, count)
        calls.clear()
        for seed in (0, 0, 1):  # a first run, a resumed one, and one that replaces everything
            cli("denoise", folder, tmp_path / f"out{count}", "--t", 0, "--seed", seed)
        totals.append(calls.total())
    assert totals[1] <= 4 * totals[0]


@pytest.mark.parametrize(("name", "error_name"), [("a.nii", "a_uncertainty.nii"), ("a.dcm", "a_uncertainty.nii.gz")])
def test_the_uncertainty_lies_beside_the_result_and_is_protected_like_it(
    small, tmp_path, cli, refusal, name, error_name
):
    source, out = (save_dicom if "dcm" in name else save_nifti)(tmp_path / name, small), tmp_path / "out"
    cli("denoise", source, out)
    cli("denoise", source, out, "--uncertainty")
    clean, error = denoise(small, uncertainty=True)
    (written,), (result,) = read_volumes([out / error_name]), read_volumes([out / name])
    assert written.array.dtype == np.float32
    assert np.array_equal(written.scans[0], error)
    assert [written.spacing_of(axis) for axis in "sdw"] == pytest.approx([result.spacing_of(axis) for axis in "sdw"])
    assert np.array_equal(load(out), clean)
    cli("denoise", source, out)
    assert (out / error_name).exists()
    (out / error_name).write_bytes(b"edited")
    assert "has changed" in refusal("denoise", source, out, "--uncertainty")


def test_the_uncertainty_of_pictures_is_one_stack_and_that_of_rescaled_values_is_real(small, tmp_path, cli):
    save_folder(tmp_path / "in", small)
    image = nibabel.Nifti1Image(small.T, np.eye(4))
    image.header.set_slope_inter(-2, 5)
    nibabel.save(image, tmp_path / "in/scaled.nii")
    cli("denoise", tmp_path / "in", tmp_path / "out", "--uncertainty")
    _, error = denoise(small, uncertainty=True)
    assert np.array_equal(tifffile.imread(tmp_path / "out/1_uncertainty.tif"), error)
    assert pytest.approx(2 * error, rel=0.1) == nibabel.load(tmp_path / "out/scaled_uncertainty.nii").get_fdata().T


def test_a_model_without_uncertainty_says_so_once(small, tmp_path, refusal):
    root, old = make_tree(tmp_path / "in", small, 2), BUNDLE_ROOT / "tests/models/format-1"
    assert "has no uncertainty" in refusal("denoise", root, tmp_path / "out", "--uncertainty", "--model", old)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "names"), [(["--axes", "rdw"], ["1.png"]), (["--repeat-count", 3], ["1.png", "4.png"])]
)
def test_a_folder_of_repeats_is_combined_into_a_folder(small, tmp_path, cli, flags, names):
    cli("denoise", save_folder(tmp_path / "in", small), tmp_path / "out", "--repeats", "combine", *flags)
    assert [name for name in visible_files(tmp_path / "out") if name.endswith(".png")] == names


def test_scale_spacing_and_display_reach_the_result_and_idle_flags_are_reported(small, tmp_path, cli, caplog):
    linear = np.exp(small / np.float32(25))
    np.save(tmp_path / "a.npy", linear)
    cli("denoise", tmp_path / "a.npy", tmp_path / "b.nii", "--scale", "log", "--spacing", 0.05, 0.004, 0.01)
    assert np.array_equal(load(tmp_path / "b.nii"), denoise(linear, scale="log"))
    assert nibabel.load(tmp_path / "b.nii").header.get_zooms() == pytest.approx((0.01, 0.004, 0.05))
    with caplog.at_level("INFO"):
        cli("denoise", tmp_path / "a.npy", tmp_path / "shown", "--format", "png", "--display", "--repeats", "combine")
    assert np.corrcoef(load(tmp_path / "shown").ravel(), denoise(small).ravel())[0, 1] > 0.95
    assert "--repeats combine does nothing" in caplog.text


def test_floats_bound_for_a_picture_are_clipped_and_never_wrap(small, tmp_path):
    brighter = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda pred: pred.float() + 100.6"}
    evaluator(save_folder(tmp_path / "in", small), tmp_path / "out", after=[brighter], t=0).run()
    assert np.array_equal(load(tmp_path / "out/1.png")[0], np.minimum(small[0].astype(int) + 101, 255))
