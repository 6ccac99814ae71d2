import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, shift
from skimage.metrics import structural_similarity

from helpers import psnr, save_nifti
from oct_despeckle import denoise
from oct_despeckle.evaluation import metrics
from oct_despeckle.evaluation.regions import Box, Regions, find_regions
from oct_despeckle.evaluation.statistics import summarise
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
    assert "@blur" in printed
    assert "Zebedee" not in printed + text
    with (tmp_path / "out/volumes.csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)
    (tmp_path / "@blur/b/od.nii").unlink()
    with pytest.raises(AssertionError, match="has nothing that matches"):
        cli("evaluate", tmp_path / "raw", tmp_path / "@blur")


def test_repeats_are_their_own_reference(tmp_path, cli, capsys):
    repeats = simulate((5, 128, 96), spacing_um=0).noisy
    cli("evaluate", save_nifti(tmp_path / "a.nii", repeats[:, None]), "--axes", "wdr")
    assert "psnr" in capsys.readouterr().out


def test_noisy_duke_frames_score_as_scikit_image_scores_them(real_data, tmp_path, cli):
    case = real_data / "duke2013/01"
    flags = ("--reference", case / "average.png", "--regions", case / "rois.json", "--output", tmp_path)
    cli("evaluate", case / "frames/3.png", *flags)
    scores = {
        row["metric"]: row["mean"]
        for row in json.loads((tmp_path / "summary.json").read_text())
        if row["method"] == "raw"
    }
    noisy, average = (np.asarray(Image.open(case / name), float) for name in ("frames/3.png", "average.png"))
    ssim = structural_similarity(noisy, average, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert (scores["psnr"], scores["ssim"]) == pytest.approx((psnr(noisy, average), ssim), abs=1e-3)
