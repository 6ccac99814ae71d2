import logging
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from monai.networks.nets import DiffusionModelUNet

from helpers import psnr
from oct_despeckle import InputError, denoise, self_fuse
from oct_despeckle.diffusion.needs import Needs, needs_of
from oct_despeckle.inference.padding import padded_shape


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    arrays.arrays(
        st.sampled_from(["u1", "i1", ">u2", "i2", "u4", "f2", "f4", "f8"]).map(np.dtype),
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=4).map(lambda s: (*s[:-1], 4 * s[-1] + 1)),
        elements=st.integers(0, 127),
    ),
    st.sampled_from(["auto", 0, 30]),
)
def test_any_array_keeps_its_shape_dtype_and_range(array, t):
    before = array.copy()
    result = denoise(array, t=t)
    assert (result.shape, result.dtype) == (array.shape, array.dtype)
    assert array.min() <= result.min() <= result.max() <= array.max()
    assert np.array_equal(array, before)
    assert t != 0 or np.array_equal(result, array)


@pytest.mark.parametrize("value", [0, 7, 1e30, np.nan])
def test_constant_images_pass_through(value):
    flat = np.full((2, 40, 40), value, np.float32)
    np.testing.assert_array_equal(denoise(flat), flat)
    np.testing.assert_array_equal(denoise(flat, t=50), flat)


@pytest.mark.parametrize("marker", [np.nan, np.inf, np.finfo(np.float32).max])
def test_invalid_pixels_stay_invalid_and_do_not_spread(eye, marker):
    scans, invalid = eye.noisy[:3].astype(np.float32), np.zeros((3, 160, 128), bool)
    invalid[:, :, :9] = invalid[1, 70:90, 60:75] = invalid[1, ::31, ::17] = True
    whole = denoise(scans)
    scans[invalid] = marker
    result = denoise(scans)
    np.testing.assert_array_equal(result[invalid], scans[invalid])
    truth = eye.truth[:3][~invalid]
    assert psnr(result[~invalid], truth) > psnr(whole[~invalid], truth) - 0.6


@pytest.mark.parametrize("sampler", [{"sampler": "ddpm", "t": 6}, {"steps": 3, "eta": 1.0}])
def test_a_seeded_result_does_not_depend_on_the_batch_size(small, sampler):
    scans = small[:3].astype(np.float32)
    run = lambda **options: denoise(scans, precision="float32", **sampler, **options)  # noqa: E731
    np.testing.assert_allclose(run(batch_size=1), run(batch_size=2), atol=0.01)
    assert np.abs(run(seed=1) - run(seed=0)).max() > 0.5


def test_a_volume_is_scaled_as_a_whole(eye):
    scans = eye.noisy[:4] * np.array([1, 1, 0.5, 1], np.float32)[:, None, None]
    np.testing.assert_allclose(denoise(scans).mean(axis=(1, 2)), scans.mean(axis=(1, 2)), atol=1.0)


def test_the_chosen_t_is_reported_and_gives_the_same_result(small, caplog):
    with caplog.at_level(logging.INFO, "oct_despeckle"):
        automatic = denoise(small)
    assert np.array_equal(denoise(small, t=int(caplog.messages[-1].split()[-1])), automatic)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"t": 101}, "t must be auto or a whole number from 0 to 100"),
        ({"t": -1}, "t must be"),
        ({"t": 2.5}, "t must be"),
        ({"t": "$1 + 1"}, "t cannot be"),
        ({"steps": 0}, "steps must be"),
        ({"eta": 2}, "eta must be"),
        ({"sampler": "euler"}, "ddim or ddpm"),
        ({"sampler": "ddpm", "steps": 5}, "belong to the ddim sampler"),
        ({"model": "nowhere"}, "nowhere: no model here"),
        ({"device": "abacus"}, "cannot use the device"),
    ],
)
def test_bad_settings_are_refused(small, options, cause):
    with pytest.raises(InputError, match=cause):
        denoise(small, **options)


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((0, 4)), np.zeros((8, 8), complex), np.zeros((64, 64, 3))])
def test_arrays_that_are_not_scans_are_refused(array):
    with pytest.raises(InputError):
        denoise(array)


def test_padding_reaches_512_and_the_stride_and_never_crops():
    whole_image = DiffusionModelUNet(2, 1, 1, 1, (8, 8, 8), (False,) * 3, norm_num_groups=8)
    assert padded_shape((100, 701), 512, needs_of(whole_image)) == (512, 704)
    assert padded_shape((100, 500), 512, Needs(16, 16, 4, False)) == (128, 512)
    assert padded_shape((101, 500), 512, Needs(2, 0, 20, True)) == (102, 500)


@pytest.mark.parametrize("job", [partial(denoise, batch_size=1, precision="float32", device="cpu"), self_fuse])
def test_several_workers_give_what_one_gives(small, monkeypatch, job):
    scans, results = np.concatenate([small, small[::-1]] * 4).astype(np.float32), []
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
        results.append(job(scans))
    np.testing.assert_allclose(*results, atol=0.01)
