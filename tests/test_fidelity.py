"""The shipped weights, on simulated truth."""

import logging

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from helpers import psnr, spots
from oct_despeckle import denoise
from oct_despeckle.intensity.scale import fit_scale
from oct_despeckle.simulation.display import Display, quantiles
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate


@pytest.fixture(scope="module")
def scan():
    return simulate((1, 320, 384), seed=5, diseases=["drusen"])


@pytest.fixture(scope="module")
def baseline(scan):
    return psnr(denoise(scan.noisy.astype(np.float32)), scan.truth)


def test_it_beats_the_best_blur(scan, baseline):
    blurs = [gaussian_filter(scan.noisy[0].astype(float), (z, x)) for z in (1, 1.5, 2) for x in (2, 3, 5)]
    assert baseline > max(psnr(blur, scan.truth) for blur in blurs) + 2.5


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [("u1", 1, 0), ("u2", 4095 / 255, 0), ("u1", 100 / 255, 0), ("f4", 0.2, -60)]
)
def test_the_grey_scale_does_not_matter(scan, baseline, dtype, gain, offset):
    stored = scan.noisy * float(gain) + offset
    result = denoise((stored if dtype == "f4" else stored.round()).astype(dtype))
    assert psnr((result.astype(float) - offset) / gain, scan.truth) > baseline - 0.3


def test_hot_pixels_do_not_matter(scan, baseline, rng):
    stored = scan.noisy.astype(np.uint16) * 16
    stored.flat[rng.integers(stored.size, size=20)] = 65535
    assert psnr(denoise(stored) / 16, scan.truth) > baseline - 0.3


def test_more_background_does_not_matter(scan, baseline, rng):
    vitreous = scan.noisy[:, :20]
    more = [np.roll(vitreous, rng.integers(384), axis=2) for _ in range(16)]
    result = denoise(np.concatenate([*more, scan.noisy], axis=1).astype(np.float32))
    assert psnr(result[:, 320:], scan.truth) > baseline - 0.3


@pytest.mark.parametrize("power", [10, 20])
def test_linear_intensity_and_amplitude_are_handled_as_logs(scan, baseline, power):
    grey_per_db = 255 / 1.75 / 26
    linear = 10 ** (scan.noisy / grey_per_db / power)
    result = denoise(linear)
    error = power * grey_per_db * np.log10(result) - scan.truth
    assert psnr(error - error.mean(), 0) > baseline - 0.3
    assert result.mean() == pytest.approx(linear.mean(), rel=0.1)


def test_a_log_scan_with_a_black_background_is_not_taken_for_linear(scan):
    assert not fit_scale(np.clip(scan.noisy.astype(int) - 100, 0, None)).linear


def test_automatic_t_is_as_good_as_any(scan, baseline):
    assert baseline > max(psnr(denoise(scan.noisy, t=t), scan.truth) for t in range(25, 65, 5)) - 0.3


def test_t_counts_reverse_steps_from_the_scans_own_noise(scan, caplog):
    noisy = scan.noisy[:, 100:260, :160].astype(np.float32)
    with caplog.at_level(logging.INFO, "oct_despeckle"):
        clean = denoise(noisy)
    own, alpha_bar = int(caplog.messages[-1].split()[-1]), np.cumprod(1 - np.linspace(1e-4, 6e-3, 100))
    sigma = np.sqrt(1 / np.concatenate([[1], alpha_bar]) - 1)
    for t in (0, 5, own // 2, own - 1):
        left = sigma[own - t] / sigma[own]  # DDIM keeps the direction of the noise
        np.testing.assert_allclose(denoise(noisy, t=t), clean + left * (noisy - clean), atol=0.05)
    for t in (own, own + 1, 100):
        assert np.array_equal(denoise(noisy, t=t), clean)
    assert (noisy - clean).std() > (denoise(noisy, t=12, sampler="ddpm") - clean).std() > 0.4 * (noisy - clean).std()


def test_clean_scans_stay_almost_untouched(scan):
    clean = scan.truth.round().astype(np.uint8)
    assert np.sqrt(np.mean((denoise(clean) - clean.astype(float)) ** 2)) < 0.7


def test_five_ddim_steps_come_within_a_decibel(scan, baseline):
    assert psnr(denoise(scan.noisy, steps=5), scan.truth) > baseline - 1


def test_reduced_precision_costs_little(scan):
    full, half = (denoise(scan.noisy[:, 96:256, :128], precision=name) for name in ("float32", "bfloat16"))
    assert not np.array_equal(full, half)
    assert psnr(half, scan.truth[:, 96:256, :128]) > psnr(full, scan.truth[:, 96:256, :128]) - 0.05


def test_neighbours_help_in_a_dense_volume(eye):
    assert psnr(denoise(eye.noisy), eye.truth) > psnr(denoise(eye.noisy, context=False), eye.truth) + 1


def test_neighbours_help_under_coarse_speckle_too():
    made = simulate((5, 240, 256), seed=4, speckle=Speckle(grain=(1.2, 1.5)))
    assert psnr(denoise(made.noisy), made.truth) > psnr(denoise(made.noisy, context=False), made.truth) + 0.7


def awkward(kind, eye):
    if kind.endswith(" um apart"):
        sparse = simulate((5, 240, 256), seed=3, spacing_um=int(kind.split()[0]))
        return sparse.noisy, sparse.truth
    if kind == "unrelated":
        eyes = [simulate((1, 160, 128), seed=seed) for seed in range(5)]
        return np.concatenate([one.noisy for one in eyes]), np.concatenate([one.truth for one in eyes])
    if kind == "blink":
        noisy, truth = eye.noisy.copy(), eye.truth.copy()
        noisy[3] = np.random.default_rng(0).choice(eye.noisy[:, :15].ravel(), noisy[3].shape)
        truth[3] = eye.truth[:, :15].mean()
        return noisy, truth
    order = {"duplicated": [3, 3, 3, 3, 3], "shuffled": [6, 0, 5, 1, 4]}[kind]
    return eye.noisy[order], eye.truth[order]


@pytest.mark.parametrize(
    "kind", ["120 um apart", "250 um apart", "500 um apart", "unrelated", "blink", "duplicated", "shuffled"]
)
def test_a_volume_is_no_worse_than_its_scans_one_by_one(kind, eye):
    noisy, truth = awkward(kind, eye)
    assert psnr(denoise(noisy), truth) > psnr(denoise(noisy, context=False), truth) - 0.05


def test_a_lesion_in_one_scan_stays_there(eye):
    lesions = spots(85, 1.5)
    plain, marked = eye.noisy.astype(np.float32), eye.noisy.astype(np.float32)
    marked[3] += lesions
    shown = ((denoise(marked) - denoise(plain)) * lesions).sum(axis=(1, 2)) / (lesions**2).sum()
    assert shown[3] > 0.7
    assert np.abs(shown[[2, 4]]).max() < 0.05


def test_fibres_across_the_scans_keep_their_contrast(rng):
    made = simulate((21, 160, 128), seed=2, motion_px=0, speckle=Speckle(looks=2))
    under_surface = np.exp(-(((np.arange(160)[:, None] - made.tops["rnfl"][:, None] - 3) / 2.5) ** 2))
    ridges = gaussian_filter(rng.standard_normal(128), 0.8)
    fibres = under_surface * (ridges - gaussian_filter(ridges, 3)) * 16
    plain = made.noisy.astype(np.float32)
    shown = denoise(plain + fibres.astype(np.float32)) - denoise(plain)
    assert 0.55 < (shown * fibres)[5:-5].sum() / (fibres**2)[5:-5].sum() < 1.1


@pytest.mark.parametrize("shape", [(12, 194, 210), (12, 192, 208)])
def test_empty_space_gets_no_specks_even_at_the_edges(rng, shape):
    layers = np.where(np.abs(np.arange(shape[1]) - 60) < 25, 0.6, 0.0)[:, None]
    result = denoise(Display().show(layers, Speckle().draw(rng, shape)).astype(np.float32), context=False)[:, 110:]
    assert (np.abs(result - np.median(result)).max(axis=(1, 2)) > 10).sum() <= 1


@pytest.mark.parametrize(("scans", "looks"), [(1, 1), (1, 6), (11, 1)])
def test_two_standard_errors_cover_the_truth(scans, looks):
    made = simulate((scans, 240, 256), seed=8, diseases=["drusen"], speckle=Speckle(looks=looks))
    clean, stated = denoise(made.noisy, uncertainty=True)
    error = np.abs(clean - made.truth)
    assert np.array_equal(clean, denoise(made.noisy))
    assert stated.dtype == np.float32
    assert 0.9 < np.mean(error < 2 * stated) < 0.99
    assert (error[stated > np.percentile(stated, 90)] ** 2).sum() > 0.27 * (error**2).sum()


def test_the_standard_error_is_in_the_inputs_units_and_counts_grain_left_in(scan):
    noisy = scan.noisy[0].astype(np.float32)
    _, stated = denoise(noisy, uncertainty=True)
    np.testing.assert_allclose(denoise(noisy * 16 - 5, uncertainty=True)[1], 16 * stated, rtol=0.02)
    for t in (0, 20):
        result, stated = denoise(noisy, t=t, uncertainty=True)
        assert np.mean(stated**2) == pytest.approx(np.mean((result - scan.truth) ** 2), rel=0.1)


def outer_retina(elm):
    """Flat bands, with the ELM's brightness given for each column, under eight draws of speckle."""

    z = np.arange(160.0)[:, None]
    band = lambda centre, width: np.exp(-(((z - centre) / width) ** 2))  # noqa: E731
    inner = 0.2 * (1 + np.tanh((z - 30) / 2)) - 0.11 * (1 + np.tanh((z - 70) / 3))
    image = inner + elm * band(90, 1.8) + 0.7 * band(99, 2.8) + 0.75 * band(110, 5)
    noise = Speckle().draw(np.random.default_rng(0), (8, 160, len(elm)))
    return denoise(Display().show(image, noise), context=False), Display().truth(image, quantiles(noise))


def elm_contrast(scans):
    return scans[..., 90, :] - scans[..., [85, 86], :].mean(axis=-2)


def test_an_elm_gap_stays_open():
    elm = np.full(192, 0.28)
    elm[84:108] = 0
    result, truth = outer_retina(elm)
    intact = elm_contrast(truth)[0]
    assert elm_contrast(result)[:, :60].mean() > 0.7 * intact
    assert elm_contrast(result)[:, 90:102].mean() < 0.3 * intact


def test_no_elm_is_drawn_where_there_is_none():
    result, truth = outer_retina(np.zeros(192))
    assert np.abs(result - truth)[:, 80:95].mean() < 3
    assert np.abs((result - truth)[:, 80:95].mean(axis=(0, 2))).max() < 3  # an ELM is 40 grey levels


def test_layer_boundaries_stay_where_they_are():
    made = simulate((4, 320, 256), seed=7, spacing_um=150)
    result = denoise(made.noisy.astype(np.float32), context=False)
    for layer in ("rnfl", "ez"):
        rows = np.round(made.tops[layer]).astype(int)[:, None] + np.arange(-4, 4)[:, None]

        def edge(scans, rows=rows):
            rise = np.maximum(np.diff(np.take_along_axis(scans, rows, axis=1), axis=1), 0) ** 2
            return (rise * np.arange(7)[:, None]).sum(axis=1) / (rise.sum(axis=1) + 1e-9)

        assert abs(np.mean(edge(result) - edge(made.truth))) < 0.25
