"""A volume's way through the inferer as tensors, a chunk at a time. `test_cuda.py` has what needs a GPU."""

import weakref

import numpy as np
import pytest
import torch
from PIL import Image

from oct_despeckle import InputError, denoise, workflows
from oct_despeckle.inference import inferer, planning
from oct_despeckle.inference.preparation import Chunk
from oct_despeckle.inference.restoring import restore
from oct_despeckle.intensity.measured import measured_values
from oct_despeckle.intensity.noise import estimate_noise, noise_of
from oct_despeckle.intensity.resizing import resized
from oct_despeckle.intensity.scale import fit_scale, measurements
from oct_despeckle.simulation.volumes import simulate

EXACT = {"precision": "float32", "device": "cpu"}


@pytest.fixture(scope="module")
def long():
    return simulate((50, 64, 48), seed=3).noisy.astype(np.float32)


@pytest.fixture
def unlike(eye):
    """Scans that each have something else to be filled in."""
    scans = eye.noisy.astype(np.float32)
    scans[0, :7], scans[1, -9:], scans[2, :, :13], scans[3, 40:50, 60:70] = 0, 400, -9999, np.nan
    scans[4], scans[5, 30, 30] = np.nan, 700
    return scans


def test_chunks_change_nothing_and_only_one_is_held(long, monkeypatch):
    whole, held, sizes = denoise(long, batch_size=4, **EXACT), weakref.WeakSet(), []

    def watched(*arguments):
        assert not held
        held.add(chunk := Chunk(*arguments))
        sizes.append(len(chunk.measured.stored))
        return chunk

    monkeypatch.setattr(planning, "CHUNK_PIXELS_ON_A_CPU", 1)
    monkeypatch.setattr(inferer, "Chunk", watched)
    np.testing.assert_allclose(denoise(long, batch_size=4, **EXACT), whole, atol=0.01)
    assert sizes == [30, 40, 20]


def run_out_of_memory(monkeypatch, step, is_too_much):
    usual = getattr(Chunk, step)

    def limited(*arguments):
        if is_too_much(next(argument for argument in arguments if isinstance(argument, range))):
            raise torch.OutOfMemoryError
        return usual(*arguments)

    monkeypatch.setattr(Chunk, step, limited)


@pytest.mark.parametrize("step", ["__init__", "prepare"])
def test_less_is_done_at_once_when_memory_runs_out(long, monkeypatch, step):
    whole, done = denoise(long, **EXACT), []
    run_out_of_memory(monkeypatch, step, lambda scans: len(scans) > 5 and scans.stop > 30)
    np.testing.assert_allclose(denoise(long, batch_size=16, progress=done.append, **EXACT), whole, atol=0.01)
    assert sum(done) == len(long)


def test_no_room_for_one_scan_is_said_plainly(small, monkeypatch):
    run_out_of_memory(monkeypatch, "prepare", lambda scans: True)
    with pytest.raises(MemoryError, match="no room for one scan"):
        denoise(small)


def test_scans_in_a_batch_are_treated_as_each_is_alone(unlike):
    batch = torch.from_numpy(unlike)
    np.testing.assert_array_equal(measured_values(batch), [measurements(scan) for scan in unlike])
    assert measured_values(batch).isnan().any(dim=(1, 2)).tolist() == [True] * 5 + [False] * 2
    assert noise_of(batch).tolist() == pytest.approx([estimate_noise(scan) for scan in unlike])
    for scale, scans in (("log", unlike), ("linear", np.where(abs(unlike) < 256, 10 ** (unlike / 60), unlike))):
        one, all_ = (denoise(scans, scale=scale, uncertainty=True, batch_size=size, **EXACT) for size in (1, 7))
        np.testing.assert_allclose(one, all_, rtol=1e-3, atol=0.01)


@pytest.mark.parametrize("shape", [(37, 128), (160, 301), (400, 50)])
def test_resizing_is_pillows(eye, shape):
    scans = eye.noisy[:2].astype(np.float32)
    expected = [Image.fromarray(scan).resize(shape[::-1], Image.Resampling.LANCZOS) for scan in scans]
    np.testing.assert_allclose(resized(torch.from_numpy(scans), shape), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "i8", "f2", "f8"])
def test_a_tensor_gives_what_its_array_gives(small, dtype):
    scans = small.astype(dtype)
    scans[:, :5] = 255
    tensors = denoise(torch.from_numpy(scans).permute(2, 0, 1), axes="wsd", uncertainty=True)
    for tensor, array in zip(tensors, denoise(scans, uncertainty=True), strict=True):
        assert not tensor.is_inference()
        np.testing.assert_array_equal(tensor.permute(1, 2, 0).numpy(), array, strict=True)


def test_arrays_that_torch_cannot_share_are_despeckled_alike(small):
    scans = small.astype(np.float64)
    record = np.zeros(scans.shape, "u1, f8")
    record["f1"] = scans
    frozen = np.broadcast_to(scans, scans.shape)
    for same in (scans.astype(">f8"), scans.astype(np.longdouble), scans[::-1].copy()[::-1], record["f1"], frozen):
        result = denoise(same)
        assert result.dtype == same.dtype
        np.testing.assert_array_equal(result, denoise(scans))


def test_a_callers_mixed_precision_and_inference_mode_change_nothing(eye):
    with torch.autocast("cpu"), torch.inference_mode():
        inside = denoise(eye.noisy, **EXACT)
    np.testing.assert_array_equal(inside, denoise(eye.noisy, **EXACT))


def test_the_scan_that_overflows_is_named(eye):
    scans = eye.noisy * 1e-30
    scans[1] *= 1e60
    with pytest.raises(InputError, match="scan 2 has values too far"):
        denoise(scans, context=False, batch_size=7)


@pytest.mark.parametrize("form", ["fill", "linear", "jump", "enlarged"])
def test_no_tensor_is_made_on_another_device_than_the_scans(eye, unlike, form):
    """One that was would land on the default device, which here holds no values."""
    scans = {
        "fill": unlike[:, :, :-1],
        "linear": 10 ** (eye.noisy / 60),
        "jump": np.concatenate([eye.noisy[:3], np.roll(eye.noisy[3:], 11, axis=2)]),
        "enlarged": eye.noisy.repeat(2, axis=2),
    }[form]
    despeckler, network = workflows.build(["inference"], ["inferer", "network_def"], device="cpu")
    plan = despeckler._plan(scans, network, len(scans), None)
    with torch.device("meta"):
        assert fit_scale(scans) == plan.scale
        chunk = Chunk(scans, range(7), plan)
        maps = chunk._stacks(range(7))[0][:, :2, : plan.size[0], : plan.size[1]]
        assert all(part.is_cpu for part in restore(maps, chunk.originals(range(7)), plan.scale))
