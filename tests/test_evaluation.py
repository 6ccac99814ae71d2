import csv
import json

import monai.bundle
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, shift
from skimage.metrics import structural_similarity

from helpers import psnr, save_nifti
from oct_despeckle import InputError, denoise
from oct_despeckle.commands import evaluate
from oct_despeckle.evaluation import metrics, specks
from oct_despeckle.evaluation.methods import Blur, tune_blur
from oct_despeckle.evaluation.probes import Probes
from oct_despeckle.evaluation.regions import Box, Regions, find_regions
from oct_despeckle.evaluation.statistics import summarise
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.locations import BUNDLE_ROOT
from oct_despeckle.simulation.volumes import simulate


def test_psnr_and_ssim_of_flat_images():
    dark, light = np.full((20, 20), 10.0), np.full((20, 20), 20.0)
    assert metrics.psnr(dark, light, 100) == pytest.approx(20)
    assert metrics.ssim(dark, light, 100) == pytest.approx((2 * 10 * 20 + 1) / (100 + 400 + 1), abs=1e-3)


def test_ssim_agrees_with_scikit_image(eye):
    scan, truth = eye.noisy[0].astype(float), eye.truth[0].astype(float)
    expected = structural_similarity(scan, truth, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert metrics.ssim(scan, truth, 255) == pytest.approx(expected, abs=1e-4)


def test_region_figures_by_hand():
    scan = np.array([[1.0, 3], [3, 1], [13, 27], [27, 13]])  # means 2 and 20, variances 1 and 49
    figures = metrics.region_figures(scan, Regions(Box(0, 0, 2, 2), (Box(2, 0, 2, 2),)))
    assert figures == pytest.approx({"snr": 26.0206, "cnr": 18 / 5, "enl": 400 / 49}, abs=1e-4)


def test_edge_figures_by_hand():
    edge = np.tanh((np.arange(200.0)[:, None] - 100) / 6) * np.ones(40)
    assert metrics.edge_figures(edge / 2, edge)["edge_preservation"] == pytest.approx(0.5)
    moved = metrics.edge_figures(shift(edge, (0.3, 0), mode="nearest"), edge)
    assert moved == pytest.approx({"edge_preservation": 1, "boundary_shift": 0.3}, abs=0.01)
    assert metrics.share_kept(np.array([1.0, 1, 9]), np.array([2.0, 4, 0])) == pytest.approx(6 / 20)


def test_the_truth_keeps_its_edges_and_a_blur_does_not(eye):
    raw = eye.noisy[0].astype(float)
    assert metrics.edge_figures(eye.truth[0], raw)["edge_preservation"] == pytest.approx(1, abs=0.07)
    assert metrics.edge_figures(gaussian_filter(raw, 2), raw)["edge_preservation"] < 0.7


def test_found_regions_lie_in_empty_space_and_in_tissue(eye):
    regions, floor = find_regions(eye.noisy[0].astype(float)), eye.truth[0, :10].mean()
    assert regions.background.of(eye.truth[0]).mean() < floor + 12
    assert min(box.of(eye.truth[0]).mean() for box in regions.foreground) > floor + 25


def test_the_t_test_pairs_subjects_not_volumes():
    ours = [{"method": "a", "subject": subject, "psnr": 30.0} for subject in (1, 2, 3)]
    other = [
        {"method": "b", "subject": subject, "psnr": value}
        for subject, value in [(1, 28.5), (1, 29.5), (2, 28), (3, 27)]
    ]
    row = summarise(ours + other, "a")[1]
    assert (row["n"], row["mean"], row["sd"]) == (3, 28, 1)
    assert row["p"] == pytest.approx(1 - (12 / 14) ** 0.5)  # t = 2·√3 on two degrees of freedom


def test_the_command_scores_another_tools_folder(tmp_path, cli, capsys):
    eyes = [simulate((3, 128, 96), seed=seed) for seed in range(2)]
    for name, made in zip(("=Zebedee", "b"), eyes, strict=True):
        save_nifti(tmp_path / f"raw/{name}/od.nii", made.noisy)
        save_nifti(tmp_path / f"truth/{name}/OD.nii.gz", made.truth)
        save_nifti(tmp_path / f"@blur/{name}/od.nii", gaussian_filter(made.noisy, (0, 3, 3)))
    flags = ("--reference", tmp_path / "truth", "--output", tmp_path / "out", "--by-subject")
    cli("evaluate", tmp_path / "raw", tmp_path / "@blur", *flags)
    printed, text = capsys.readouterr().out, (tmp_path / "out/summary.json").read_text()
    summary = {(row["method"], row["metric"]): row for row in json.loads(text)}
    expected = np.mean([psnr(*pair) for made in eyes for pair in zip(denoise(made.noisy), made.truth, strict=True)])
    assert summary["oct-despeckle", "psnr"]["mean"] == pytest.approx(expected, abs=0.01)
    assert summary["@blur", "psnr"]["mean"] < expected
    assert 0 < summary["@blur", "psnr"]["p"] < 1
    assert 0.7 < summary["oct-despeckle", "lesion_kept"]["mean"] < 1.1
    assert summary["raw", "psnr"]["mean"] < summary["tuned blur", "psnr"]["mean"] < expected
    assert summary["tuned blur", "psnr"]["mean"] >= summary["@blur", "psnr"]["mean"]
    assert summary["reference", "psnr"]["mean"] > expected
    assert summary["oct-despeckle", "false_specks"]["mean"] < summary["raw", "false_specks"]["mean"] / 20
    assert ("tuned blur", "fibres_kept") in summary
    assert ("@blur", "fibres_kept") not in summary
    assert "@blur" in printed
    assert "Zebedee" not in printed + text
    with (tmp_path / "out/volumes.csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)
    (tmp_path / "@blur/b/od.nii").unlink()
    with pytest.raises(AssertionError, match="has nothing that matches"):
        cli("evaluate", tmp_path / "raw", tmp_path / "@blur")


def scores_in(folder):
    return {(row["method"], row["metric"]): row["mean"] for row in json.loads((folder / "summary.json").read_text())}


def test_several_models_are_scored_in_one_run(tmp_path, eye, cli):
    raw, truth = save_nifti(tmp_path / "a.nii", eye.noisy[:1]), save_nifti(tmp_path / "b.nii", eye.truth[:1])
    stored = BUNDLE_ROOT / "tests/models/format-1"
    cli("evaluate", raw, "--reference", truth, "--output", tmp_path / "out", "--model", "shipped", "--model", stored)
    for name, model in (("shipped", None), ("format-1", stored)):
        expected = psnr(denoise(eye.noisy[0], model=model), eye.truth[0])
        assert scores_in(tmp_path / "out")[name, "psnr"] == pytest.approx(expected, abs=0.01)


def test_the_config_alone_scores_several_models_and_another_tool(tmp_path, eye):
    raw, other = save_nifti(tmp_path / "a.nii", eye.noisy[:1]), save_nifti(tmp_path / "theirs.nii", eye.truth[:1])
    monai.bundle.run(
        config_file=[str(BUNDLE_ROOT / f"configs/{name}.json") for name in ("inference", "evaluate")],
        bundle_root=str(BUNDLE_ROOT),
        dataset_dir=str(raw),
        output_dir=str(tmp_path / "out"),
        model_dirs=["shipped", str(BUNDLE_ROOT / "tests/models/format-1")],
        others=[str(other)],
    )
    scores = scores_in(tmp_path / "out")
    assert len({scores[name, "enl"] for name in ("shipped", "format-1", "theirs")}) == 3


def test_a_blank_volume_has_no_lesions_or_fibres_to_keep(tmp_path, cli):
    blank = save_nifti(tmp_path / "a.nii", np.full((2, 96, 96), 7, np.uint8))
    cli("evaluate", blank, "--axes", "wds", "--output", tmp_path / "out")
    assert not {metric for _, metric in scores_in(tmp_path / "out")} & {"lesion_kept", "fibres_kept"}


def test_scans_too_small_to_score_are_refused_by_name(tmp_path, eye):
    box = {"top": 0, "left": 0, "height": 3, "width": 9}
    (tmp_path / "regions.json").write_text(json.dumps({"background": box, "foreground": [box]}))
    raw = save_nifti(tmp_path / "thin.nii", eye.noisy[:2, 70:78])
    with pytest.raises(InputError, match=r"thin\.nii: a scan of \(8, 128\) is too small to score"):
        evaluate.run(dataset_dir=raw, reference=raw, regions=tmp_path / "regions.json", axes="wds")


def test_a_blur_tuned_without_a_reference_is_nearly_the_best(eye):
    scan, truth = eye.noisy[0].astype(np.float32), eye.truth[0]
    best, blind = (psnr(gaussian_filter(scan, tune_blur(scan, given).sigmas), truth) for given in (truth, None))
    assert best >= blind > best - 0.6


def test_the_references_own_noise_is_what_the_truth_would_score(eye, rng):
    reference = eye.truth[0] + rng.normal(0, 8, eye.truth[0].shape)
    assert metrics.own_psnr(reference, 255) == pytest.approx(psnr(eye.truth[0], reference), abs=0.5)


def test_probes_are_kept_by_doing_nothing_and_fibres_are_lost_by_averaging_scans(eye):
    probes = Probes(eye.noisy, 3, fit_scale(eye.noisy))
    assert probes.kept_by(lambda scans, index, _: scans[index]) == pytest.approx({"lesion_kept": 1, "fibres_kept": 1})
    averaged = probes.kept_by(lambda scans, *_: scans.mean(axis=0))
    assert averaged["lesion_kept"] == pytest.approx(1 / 7, abs=0.001)
    assert averaged["fibres_kept"] < 0.7
    assert probes.kept_by(Blur((1, 4)))["fibres_kept"] < 0.2
    rows, columns = np.nonzero(probes.drawn["fibres_kept"][3])
    assert abs(np.median(rows - eye.tops["rnfl"][3, columns]) - 5) < 3


def test_specks_are_round_spots_that_the_reference_lacks():
    layers = np.where(np.arange(144)[:, None] > 48, 0.3 * np.sin(np.arange(144) / 2)[:, None], -0.8) * np.ones(96)
    spots = metrics.lesion_grid(layers.shape, 0.4, 1.5)  # two in empty space and four in tissue
    assert specks.false_specks(layers, np.zeros_like(layers)) == 0
    assert specks.false_specks(spots, spots) == 0
    assert specks.false_specks(spots, 0 * spots) == specks.false_specks(-spots, 0 * spots) == 6
    assert (specks.dark_specks(layers - spots, layers), specks.dark_specks(layers + spots, layers)) == (2, 0)


def test_repeats_are_their_own_reference(tmp_path, cli, capsys):
    repeats = simulate((5, 128, 96), spacing_um=0).noisy
    cli("evaluate", save_nifti(tmp_path / "a.nii", repeats[:, None]), "--axes", "wdr")
    by_axis = capsys.readouterr().out
    assert "psnr" in by_axis
    cli("evaluate", save_nifti(tmp_path / "flat.nii", repeats), "--repeat-count", 5)
    assert capsys.readouterr().out == by_axis


def test_noisy_duke_frames_score_as_scikit_image_scores_them(real_data, tmp_path, cli):
    case = real_data / "duke2013/01"
    flags = ("--reference", case / "average.png", "--regions", case / "rois.json", "--output", tmp_path)
    cli("evaluate", case / "frames/3.png", *flags)
    scores = scores_in(tmp_path)
    noisy, average = (np.asarray(Image.open(case / name), float) for name in ("frames/3.png", "average.png"))
    ssim = structural_similarity(noisy, average, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert (scores["raw", "psnr"], scores["raw", "ssim"]) == pytest.approx((psnr(noisy, average), ssim), abs=1e-3)
