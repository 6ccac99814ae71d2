"""Harm done on purpose is flagged with a true reason, and good results pass."""

import logging
import re

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from helpers import load, save_folder, save_nifti, table
from oct_despeckle import denoise
from oct_despeckle.cohort.quality import measure
from oct_despeckle.cohort.verdict import outlier_reasons, reasons
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.simulation.volumes import simulate


@pytest.fixture(scope="module")
def volume():
    return simulate((36, 160, 96), seed=4, spacing_um=40, motion_px=2.5)


def verdict(before, after):
    return "; ".join(reasons(measure(before, after, fit_scale(before))))


def with_one_scan(scans, scan):
    return np.concatenate([scans[:8], scan[None], scans[9:]])


ORDER = np.random.default_rng(0).permutation(36)
#: Each takes the noisy scans and the truth, which stands for a good result.
HARMS = {
    "blurred, by about 3": lambda noisy, clean: (noisy, gaussian_filter(clean, (0, 3, 3))),
    "removed from scan 9": lambda noisy, clean: (noisy, with_one_scan(clean, gaussian_filter(clean[8], 4))),
    "shows layers": lambda noisy, clean: (noisy, clean[ORDER]),
    "brighter": lambda noisy, clean: (noisy, clean + 5),
    "darker": lambda noisy, clean: (noisy, clean - 5),
    "nothing was removed": lambda noisy, clean: (noisy, noisy),
    "grainier": lambda noisy, clean: (noisy, 2.0 * noisy - clean),
    "out of order": lambda noisy, clean: (noisy[ORDER], clean[ORDER]),
    "do not run along": lambda noisy, clean: (noisy.swapaxes(1, 2), clean.swapaxes(1, 2)),
    "slices in depth": lambda noisy, clean: (noisy.swapaxes(0, 1), clean.swapaxes(0, 1)),
    "between columns": lambda noisy, clean: (noisy.swapaxes(0, 2), clean.swapaxes(0, 2)),
}


@pytest.mark.parametrize("words", HARMS)
def test_each_harm_has_its_own_reason(volume, words):
    assert words in verdict(*HARMS[words](volume.noisy, volume.truth))


def test_structure_that_shows_only_en_face_is_found(volume):
    fibres = 5 * np.sin(np.arange(96) * np.pi / 16)  # which cancel between patches 16 columns apart
    fibres = fibres * np.random.default_rng(0).choice([-1, 1], 6).repeat(16)
    assert "en-face" in verdict(volume.noisy + fibres, volume.truth)


def test_good_results_pass_with_bars_blank_scans_and_invalid_pixels(volume):
    noisy, clean = volume.noisy.astype(np.float32), volume.truth.copy()
    assert verdict(noisy, clean) == verdict(noisy[:1], clean[:1]) == ""
    for scans in (noisy, clean):
        scans[:, :12], scans[:, -10:, :30], scans[:, :, :3], scans[:20] = 255, -9999, np.nan, 0
    assert verdict(noisy, clean) == ""
    assert verdict(noisy[:20], clean[:20]) == verdict(noisy[:, :9], clean[:, :9]) == ""


@pytest.mark.parametrize("fill", [-9999, 0, 255, np.nan])
def test_borders_at_the_sides_neither_raise_a_doubt_nor_hide_one(volume, fill):
    def bordered(scans):
        """As after registration, their widths change from scan to scan."""
        widths, columns = (5 + ORDER % 9)[:, None, None], np.arange(scans.shape[2])
        return np.where((columns < widths) | (columns >= len(columns) - 18 + widths), np.float32(fill), scans)

    assert verdict(bordered(volume.noisy), bordered(volume.truth)) == ""
    for words in ("do not run along", "out of order"):
        assert words in verdict(*map(bordered, HARMS[words](volume.noisy, volume.truth)))


def test_the_mean_shift_is_a_share_of_the_grey_range(volume):
    five_grey_levels = 500 / np.ptp(np.percentile(volume.noisy, [0.1, 99.9]))
    figures = measure(volume.noisy, volume.truth + 5, fit_scale(volume.noisy))
    assert figures["mean_shift"] == pytest.approx(five_grey_levels, abs=0.2)


def test_a_thin_guess_is_a_reason():
    assert "thin margin" in reasons({"scale": "log", "scale_margin": 0.6})[0]
    assert reasons({"scale": "log", "scale_margin": 1.5}) == reasons({"scale": "log", "scale_margin": None}) == []


def test_an_outlier_is_judged_among_scans_of_its_size(rng):
    def case(noise, width=512):
        return {"axes": "dw", "shape": [496, width], "blur": 0, "layering": 3, "noise": noise}

    cohort = [case(noise) for noise in 10 * rng.lognormal(0, 0.1, 30)] + [case(2, width=768), case(2)]
    *others, (last,) = outlier_reasons(cohort)
    assert not any(others)
    assert "far less noise" in last


def test_a_single_file_gets_its_verdict_on_the_terminal(eye, tmp_path, cli, caplog):
    linear = save_nifti(tmp_path / "linear.nii", np.exp(eye.noisy / np.float32(25)))
    runs = {
        "; ok": (linear,),
        "check: the scans are noisy": (linear, "--t", 0),
        "--scale log is followed, but its speckle is linear": (linear, "--scale", "log"),
        "--scale linear is followed": (save_nifti(tmp_path / "log.nii", eye.noisy), "--scale", "linear"),
    }
    for words, (source, *flags) in runs.items():
        caplog.clear()
        with caplog.at_level(logging.INFO):
            cli("denoise", source, tmp_path / "out", *flags)
        assert words in caplog.text


def test_real_scans_pass_and_angiography_does_not(real_data, tmp_path, cli):
    (tmp_path / "in").mkdir()
    names = ("averaged.png", "diseased/a.jpeg", "found/cirrus.png", "found/steep.jpg", "found/grainy.jpeg")
    for name in (*names, "found/flow/180.png", "duke2013/09/frames/3.png"):
        (tmp_path / "in" / name.replace("/", "_")).symlink_to(real_data / name)
    cli("denoise", tmp_path / "in", tmp_path / "out")
    flow, *others = table(tmp_path / "out")
    assert (flow["input"], flow["verdict"]) == ("./found_flow_180.png", "check")
    assert "angiography" in flow["reason"]
    assert [row["verdict"] for row in others] == ["ok"] * 6
    moving = load(real_data / "topcon")[20:60]
    assert verdict(moving, denoise(moving)) == ""


def test_doubted_axes_and_outliers_reach_the_report(volume, tmp_path, cli):
    scans = [*volume.noisy[:8], ((volume.truth[8] * 3 + volume.noisy[8]) / 4).astype(np.uint8), volume.noisy[9].T]
    for name, scan in zip("abcdefghij", scans, strict=True):
        save_folder(tmp_path / "in", [scan], f"{name}.png")
    cli("denoise", tmp_path / "in", tmp_path / "out", "--axes", "dw")
    flagged = {row["input"]: row["reason"] for row in table(tmp_path / "out") if row["verdict"] == "check"}
    assert set(flagged) == {"./i.png", "./j.png"}
    assert "far less noise" in flagged["./i.png"]
    assert "--axes dw is followed, but" in flagged["./j.png"]


def test_no_odd_volume_fails_for_being_judged_or_drawn(volume, tmp_path, cli):
    scans = volume.noisy[:10, 60:124, :40]
    holed = np.where(scans > 200, np.inf, np.where(scans < 20, np.nan, scans))
    odd = (scans[:, :1], scans[:, :, :1], scans[:, :32, :32], scans * 0, holed, holed * np.nan, scans * 1e30)
    (tmp_path / "in").mkdir()
    for number, array in enumerate((*odd, scans.astype("f2"), scans.astype("i8") - 2**40)):
        np.save(tmp_path / f"in/{number}.npy", array)
    cli("denoise", tmp_path / "in", tmp_path / "out", "--axes", "sdw", "--uncertainty")
    assert [row["status"] for row in table(tmp_path / "out")] == ["done"] * 9
    assert not re.search(r": -?(NaN|Infinity)", (tmp_path / "out/report.html").read_text())
