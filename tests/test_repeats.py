"""Combining repeated frames."""

import numpy as np
import pytest

from helpers import psnr
from oct_despeckle import denoise
from oct_despeckle.align.repeats import combine_repeats
from oct_despeckle.simulation.volumes import simulate

LEFT_EDGES = (12, 21, 3, 15, 0, 24, 9, 13, 18, 5)


@pytest.fixture(scope="module")
def made():
    return simulate((10, 192, 216), seed=3, spacing_um=0, motion_px=3, diseases=["drusen", "foci"])


@pytest.fixture(scope="module")
def frames(made):
    return np.stack([scan[:, left : left + 192] for scan, left in zip(made.noisy, LEFT_EDGES, strict=True)])


def truth_of(made, frame):
    return made.truth[frame, :, LEFT_EDGES[frame] :][:, :192]


def combined(frames, **options):
    result = combine_repeats(frames[:, None], **options)
    return result.scans[0], [repeat for _, repeat in result.left_out]


def test_more_frames_beat_fewer_and_despeckling_beats_their_mean(made, frames):
    truth = truth_of(made, 0)
    scores = [psnr(denoise(frames[0]), truth)]
    for count in (2, 3, 5, 10):
        mean, left_out = combined(frames[:count])
        scores.append(psnr(denoise(mean), truth))
        assert not left_out
        assert scores[-1] > psnr(mean, truth) > psnr(frames[0], truth) + 10 * np.log10(count) - 0.5
    assert (np.diff(scores) > 0.3).all()


def test_motion_is_undone_sideways_too(made):
    clean = np.stack([truth_of(made, frame) for frame in range(4)])
    assert psnr(combined(clean)[0][12:-12], clean[0, 12:-12]) > 48


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("kind", "count"), [("blink", 2), ("blink", 4), ("half a blink", 3), ("black", 2), ("another eye", 4)]
)
def test_a_spoiled_frame_is_left_out_and_reported(frames, rng, kind, count, position):
    spoiled, empty = frames[:count].copy(), rng.choice(frames[:, :8].ravel(), frames[0].shape)
    half = np.where(np.arange(192) < 120, frames[position], empty)
    other = np.roll(frames[9].T, 40, axis=0) if kind == "another eye" else 0
    spoiled[position] = {"blink": empty, "half a blink": half}.get(kind, other)
    mean, left_out = combined(spoiled)
    assert left_out == [position]
    assert np.abs(mean.astype(int) - combined(np.delete(spoiled, position, 0))[0]).mean() < 0.3


def test_each_place_reports_its_own_frames(frames):
    repeats = frames[:6].reshape(2, 3, 192, 192).copy()
    repeats[1, 2] = 0
    result = combine_repeats(repeats)
    assert (result.scans.shape, result.scans.dtype, result.left_out) == ((3, 192, 192), np.uint8, [(2, 1)])


def test_linear_frames_keep_their_mean_and_fill_stays_out_of_it(frames):
    linear = 10 ** (frames[:5] / np.float32(56))
    linear[0, :4], linear[2, 60:140, 50:90] = np.nan, -1e9
    mean, _ = combined(linear)
    assert np.isnan(mean[:4]).all()
    assert mean[4:].mean() == pytest.approx(linear[0, 4:].mean(), rel=0.05)


def test_frames_that_share_their_speckle_or_are_tiny_are_still_averaged(frames):
    mean, left_out = combined(frames[[0, 0]])
    assert (np.abs(mean.astype(int) - frames[0]).max(), left_out) == (0, [])
    tiny = frames[:2, :8, :8].astype(float)
    np.testing.assert_allclose(combined(tiny)[0], tiny.mean(axis=0).clip(tiny[0].min(), tiny[0].max()))
