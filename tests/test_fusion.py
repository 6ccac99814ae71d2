import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, uniform_filter

from helpers import load, psnr, save_folder, spots
from oct_despeckle import InputError, self_fuse
from oct_despeckle.align.fusion import joint_weights
from oct_despeckle.align.registration import RegisteredScan, demons, register
from oct_despeckle.align.transforms import RegisterNeighboursd, SelfFused
from oct_despeckle.simulation.optics import displace


def scans_of(volume):
    return [RegisteredScan(scan.astype(np.float32)) for scan in volume]


def test_every_scan_is_fused_the_ends_too(eye):
    fused = self_fuse(eye.noisy)
    assert (fused.shape, fused.dtype) == (eye.noisy.shape, np.uint8)
    gains = [psnr(new, truth) - psnr(old, truth) for new, old, truth in zip(fused, eye.noisy, eye.truth, strict=True)]
    assert min(gains) > 5.5  # four scans give 6 dB at best
    assert gains[3] > 8


def test_the_transforms_the_function_and_the_command_agree(eye, tmp_path, cli):
    scans = eye.noisy[:3]
    data = SelfFused()(RegisterNeighboursd(radius=1)({"image": scans.astype(np.float32)}))
    assert [sorted(warps) for warps in data["warps"]] == [[1], [0, 2], [1]]
    assert np.abs(data["label"] - self_fuse(scans, radius=1)).mean() < 0.5
    cli("fuse", save_folder(tmp_path / "in", scans), tmp_path / "out", "--radius", 1)
    assert np.array_equal(load(tmp_path / "out"), self_fuse(scans, radius=1))


def test_demons_finds_a_shift_in_each_direction(rng):
    image = gaussian_filter(rng.standard_normal((60, 60)), 3)
    field = demons(image / image.std(), np.roll(image, (1, -1), axis=(0, 1)) / image.std())
    assert np.median(field, axis=(1, 2)) == pytest.approx([1, -1], abs=0.15)


def test_jumps_and_tilt_are_undone_without_folding(eye):
    vitreous = np.random.default_rng(0).choice(eye.noisy[:, :15].ravel(), (2, 80, 128))
    tall = np.concatenate([eye.noisy[:2], vitreous], axis=1, dtype=np.float32)
    tilt = 50 + np.linspace(-6, 6, 128)
    before = register(*scans_of(tall[:1]), {1: scans_of(tall)[1]})[1].field((240, 128))
    moved = displace(tall[1:], np.round(tilt))
    after = register(*scans_of(tall[:1]), {1: scans_of(moved)[0]})[1].field((240, 128))
    assert np.abs(after[0] - before[0] - tilt)[60:110].mean() < 0.7
    (zz, zx), (xz, xx) = (np.gradient(component) for component in after)
    assert ((1 + zz) * (1 + xx) - zx * xz).min() > 0.5


def test_blinks_and_duplicates_are_dropped(eye, rng):
    blink = rng.choice(eye.noisy[:, :15].ravel(), (160, 128))
    target, *others = scans_of([eye.noisy[3], eye.noisy[3], blink, eye.noisy[4], eye.noisy[4]])
    assert list(register(target, dict(enumerate(others)))) == [2]


def test_a_lesion_in_one_scan_survives_better_than_in_a_mean(eye):
    lesion = spots(85, 2)
    plain, marked = eye.noisy.astype(np.float32), eye.noisy.astype(np.float32)
    marked[3] += lesion

    def kept(weights):
        return ((self_fuse(marked, weights=weights) - self_fuse(plain, weights=weights))[3] * lesion).sum() / (
            lesion**2
        ).sum()

    assert kept("mean") < 0.2
    assert kept("patch") > 0.6


def test_joint_weights_follow_the_formula(rng):
    atlases = rng.standard_normal((4, 13, 14)).astype(np.float32) + np.arange(13, dtype=np.float32)[:, None] / 4
    padded, expected = np.pad(atlases, ((0, 0), (5, 5), (5, 5)), mode="reflect"), np.zeros(atlases.shape)
    for row, column in np.ndindex(13, 14):
        patches = [atlas[row : row + 11, column : column + 11].ravel() for atlas in padded]
        patches = [(patch - patch.mean()) / patch.std(ddof=1) for patch in patches]
        d = [np.abs(patches[0] - patch) for patch in patches]
        m = [[(d[i] @ d[j] / 120) ** 2 + 30 * (i == j) for j in range(4)] for i in range(4)]
        w = np.linalg.inv(m) @ np.ones(4)
        expected[:, row, column] = w / w.sum()
    np.testing.assert_allclose(joint_weights(atlases), uniform_filter(expected, (1, 11, 11), mode="mirror"), atol=1e-5)


def test_a_single_scan_is_copied_and_bad_settings_are_refused(eye):
    assert np.array_equal(self_fuse(eye.noisy[0]), eye.noisy[0])
    with pytest.raises(InputError, match="radius"):
        self_fuse(eye.noisy, radius=0)
    with pytest.raises(InputError, match="weights"):
        self_fuse(eye.noisy, weights="best")
