"""The grey scale: linear or log, fill and borders, blank scans and enlargement."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate

from devices import linear_device, log_device, reflectivity
from helpers import load, psnr
from oct_despeckle import InputError, denoise
from oct_despeckle.intensity.mending import mirror_into_holes
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.intensity.scale import fit_scale, measurements
from oct_despeckle.simulation.display import through_jpeg
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate


@pytest.fixture(scope="module")
def made():
    return simulate((1, 192, 160), seed=5)


@pytest.fixture(scope="module")
def scan(made):
    return made.noisy[0]


@pytest.fixture(scope="module")
def baseline(made, scan):
    return psnr(denoise(scan), made.truth)


def intensity(seed=0):
    return 10 ** ((30 * reflectivity(0) + Speckle().draw(np.random.default_rng(seed), (224, 192))) / 10)


def enlarge(scan, down, across, kernel=Image.Resampling.BICUBIC):
    rows, columns = scan.shape
    return np.array(Image.fromarray(scan).resize((round(columns * across), round(rows * down)), kernel))


@pytest.mark.parametrize("family", [log_device, linear_device])
def test_the_scale_is_right_or_refused_and_seldom_refused(family):
    refused = 0
    for seed in range(150):
        device = family(seed)
        scan = device.scan
        if seed % 5 == 0 and scan.dtype.kind == "f":
            scan = np.pad(scan, ((30, 0), (0, 9)), constant_values=-9999 * np.abs(scan).max())
        try:
            assert fit_scale(np.stack([np.zeros_like(scan)] * (seed % 3) + [scan])).linear == device.linear, seed
        except InputError:
            refused += 1
    assert refused <= 3


def test_between_log_and_linear_the_margin_thins_and_then_the_guess_is_refused():
    answers = []
    for power in np.arange(0.2, 0.5, 0.004):
        try:
            fitted = fit_scale(intensity()[None] ** power)
            answers.append(("linear" if fitted.linear else "log") + "?" * (fitted.margin < 1))
        except InputError as error:
            answers.append("refused" if "--scale" in str(error) else "")
    assert list(dict.fromkeys(answers)) == ["log", "log?", "refused", "linear?", "linear"]


def test_what_is_stated_wins(scan):
    assert fit_scale(scan[None], "linear").facts["scale"] == "linear"
    assert fit_scale(intensity()[None], "log").facts == {
        "scale": "log",
        "scale_stated": True,
        "scale_margin": None,
        "enlargement": [1.0, 1.0],
    }
    with pytest.raises(InputError, match="auto, log or linear, not 'dB'"):
        fit_scale(scan[None], "dB")


@pytest.mark.parametrize("scale", ["auto", "log", "linear"])
def test_any_array_comes_back_finite_and_within_its_range(scale, rng):
    for _ in range(60):
        shape = rng.choice([1, 3, 17, 64, 130], 2)
        array = rng.random(shape) < rng.choice([0, 0.01, 0.5, 1])
        array = array * rng.integers(1, rng.choice([2, 100]), shape) * rng.choice([-1, 1]) + rng.choice([0, 20])
        array = array.astype(rng.choice(["i1", "i4", "f2", "f4", "f8"]))
        fitted = fit_scale(array[None], scale)
        restored = fitted.restore(gaussian_filter(fitted.to_unit(array), 1), array)
        assert restored.dtype == array.dtype
        assert array.min() <= restored.min() <= restored.max() <= array.max()


def test_an_ordinary_scan_is_scaled_by_its_percentiles_alone(scan):
    fitted = fit_scale(scan[None])
    low, high = np.percentile(scan, [0.1, 99.9])
    np.testing.assert_allclose(fitted.to_unit(scan), 2 * (scan - low) / (high - low) - 1, atol=1e-5)
    assert fitted.noise == estimate_noise(fitted.to_unit(scan))


def test_ordinary_devices_are_given_no_border_or_enlargement():
    scans = [log_device(seed).scan for seed in range(100)]
    assert max(np.isnan(measurements(scan)).mean() for scan in scans) < 0.005
    scans += [through_jpeg(scan, 50) for scan in scans if scan.dtype == np.uint8]
    assert {fit_scale(scan[None], "log").enlargement for scan in scans} == {(1, 1)}


@pytest.mark.parametrize("seed", range(8))
def test_linear_data_keeps_its_mean(seed):
    scan = linear_device(seed).scan
    assert denoise(scan).mean() == pytest.approx(scan.mean(), rel=0.01)


@pytest.mark.parametrize("subtracted", [0, 1.8, 500])
def test_a_subtracted_floor_is_put_back_for_the_log_and_taken_off_again(subtracted):
    whole = intensity()
    scan, empty = whole - subtracted, reflectivity(0) < 0.02
    fitted = fit_scale(scan[None])
    assert fitted.floor == pytest.approx(subtracted, abs=0.5)
    np.testing.assert_allclose(fitted.restore(fitted.to_unit(scan), scan), scan, rtol=0.001, atol=0.01)
    smooth = fitted.restore(gaussian_filter(fitted.to_unit(scan), 2), scan)
    assert (smooth[empty].mean() + subtracted) == pytest.approx(whole[empty].mean(), rel=0.05)


def test_a_hot_pixel_in_linear_data_brightens_nothing_else():
    scan = intensity()
    hot = scan.copy()
    hot[5, 5] = 1e4 * scan.max()
    np.testing.assert_allclose(denoise(hot)[20:].mean(axis=1), denoise(scan)[20:].mean(axis=1), rtol=0.03)


def fill_masks():
    rows, columns = np.indices((192, 160))
    return {
        "bar": rows < 6,
        "frame": (rows < 9) | (rows > 180) | (columns < 14) | (columns > 150),
        "wedge": rows > 165 + columns / 8,
        "scale bar": (abs(rows - 180) < 2) & (abs(columns - 30) < 15),
        "scattered": (7 * rows + 13 * columns) % 97 == 0,
    }


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        *((shape, -9999) for shape in fill_masks()),
        *((shape, 65535) for shape in ("bar", "frame", "wedge", "scale bar")),
        *((shape, value) for shape in ("bar", "wedge") for value in (255, 300, -30)),
        ("bar", 0),
        ("frame", 0),
        ("wedge", 128),
    ],
)
def test_fill_has_no_say_and_stays_as_it_is(scan, shape, value):
    mask = fill_masks()[shape]
    filled, invalid = (np.where(mask, np.float32(marker), scan) for marker in (value, np.nan))
    fitted, expected = fit_scale(filled[None]), fit_scale(invalid[None])
    assert (fitted.low, fitted.high) == pytest.approx((expected.low, expected.high), abs=3)
    assert fitted.noise == pytest.approx(fit_scale(scan[None]).noise, rel=0.08)
    restored = fitted.restore(gaussian_filter(fitted.to_unit(filled), 2), filled)
    assert (restored[mask] == value).all()
    assert (restored[~mask] == filled[~mask]).mean() < 0.01


def test_a_white_border_survives_jpeg(scan):
    mask = fill_masks()["wedge"]
    found = np.isnan(measurements(through_jpeg(np.where(mask, 255, scan * 0.8), 75)))
    assert found[mask].mean() > 0.99
    assert found[~mask].mean() < 0.015


def test_clipped_empty_space_and_saturated_tissue_are_no_borders(scan, made):
    for image in (scan, made.truth[0]):
        assert not np.isnan(measurements(np.clip(3.0 * image - 330, 0, 255).round())).any()


def test_holes_are_filled_with_mirror_images():
    values = np.arange(36.0).reshape(6, 6)
    framed = np.pad(values, 2, constant_values=np.nan)
    mirror_into_holes(torch.from_numpy(framed)[None])
    np.testing.assert_array_equal(framed, np.pad(values, 2, "reflect"))


@pytest.mark.parametrize("blank", [0, 255, np.nan])
def test_blank_scans_have_no_say(scan, blank):
    volume = np.full((40, *scan.shape), blank, np.float32)
    volume[1] = scan
    assert fit_scale(volume) == fit_scale(scan[None])


@pytest.mark.parametrize("kernel", ["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS"])
@pytest.mark.parametrize("factors", [(1, 2), (2.5, 1), (3, 3), (4, 6)])
def test_the_enlargement_is_found(scan, kernel, factors):
    large = enlarge(scan, *factors, Image.Resampling[kernel])
    fitted = fit_scale(large[None])
    assert fitted.enlargement == pytest.approx(factors, rel=0.01)
    assert fitted.to_unit(large).shape == fitted.unit_shape(large.shape) == scan.shape


def test_an_enlargement_is_found_under_jpeg(scan):
    for factors in ((1, 2), (3, 3), (4, 4)):
        assert fit_scale(through_jpeg(enlarge(scan, *factors), 75)[None]).enlargement == factors


def test_coarse_speckle_without_a_ripple_is_found_and_clean_texture_is_not(scan):
    assert min(fit_scale(rotate(enlarge(scan, 4, 4), 5, reshape=False, mode="mirror")[None]).enlargement) > 3
    for eye in range(3):
        fitted = fit_scale(reflectivity(eye)[None])
        assert (fitted.linear, fitted.enlargement) == (False, (1, 1))


@pytest.mark.parametrize(("down", "across"), [(1, 2), (4, 4)])
def test_an_enlarged_scan_is_despeckled_as_well_as_the_original(made, scan, baseline, down, across):
    result = denoise(enlarge(scan, down, across))
    assert psnr(result.reshape(192, down, 160, across).mean(axis=(1, 3)), made.truth) > baseline - 0.5


def test_a_scan_under_a_bar_is_despeckled_as_well_as_without(made, scan, baseline):
    result = denoise(np.pad(scan.astype("u2") * 16, ((4, 0), (0, 0)), constant_values=65535))
    assert psnr(result[4:] / 16, made.truth) > baseline - 0.5


@pytest.mark.parametrize("form", ["log", "linear", "enlarged"])
def test_an_error_is_restored_as_the_change_that_it_would_make(scan, rng, form):
    original = {"log": scan * 3.0, "linear": intensity() - 2, "enlarged": enlarge(scan, 1, 2) * 1.0}[form]
    original[:5], original[100, 100] = -1e9, np.nan
    fitted = fit_scale(original[None])
    unit = gaussian_filter(fitted.to_unit(original), 2)
    wobble = 0.01 * (-1) ** (np.arange(len(unit), dtype=np.float32)[:, None] + np.zeros_like(unit))
    change = np.abs(fitted.restore(unit + wobble, original) - fitted.restore(unit, original))
    error = fitted.restore_error(np.abs(wobble), unit, original)
    assert (error.shape, error.dtype) == (original.shape, np.float32)
    assert not error[:5].any()
    assert np.argwhere(np.isnan(error)).tolist() == [[100, 100]]
    assert np.nanmedian(error[5:] / change[5:]) == pytest.approx(1, abs=0.15)  # the gain's slope is left out


def test_a_heidelberg_raster_hardly_moves_on_the_devices_display(real_data):
    scans = load(real_data / "found/raster.vol")
    before, after = (255 * np.clip(values, 0, 1) ** 0.25 for values in (scans, denoise(scans, context=False)))
    assert 2 < np.nanmean(np.abs(after - before)[gaussian_filter(before, (0, 5, 5)) > 70]) < 6


@pytest.mark.parametrize(
    ("name", "enlargement", "border"),
    [
        ("found/enlarged.tif", (4, 3.125), 0),
        ("found/grainy.jpeg", (1, 2), 0.32),
        ("found/cirrus.png", (1, 1), 0),
        ("averaged.png", (1, 1), 0),
        ("duke2013/01/frames/3.png", (1, 1), 0),
    ],
)
def test_real_pictures_are_clearly_log_scaled(real_data, name, enlargement, border):
    scan = np.array(Image.open(real_data / name))
    fitted = fit_scale(scan[None])
    assert (fitted.linear, fitted.margin > 1, fitted.enlargement) == (False, True, enlargement)
    assert np.isnan(measurements(scan)).mean() == pytest.approx(border, abs=0.01)
