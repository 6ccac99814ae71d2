"""Every way of despeckling on a GPU, against the CPU."""

import io
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.networks.nets import DiffusionModelUNet
from PIL import Image

from oct_despeckle import Despeckled, denoise, workflows
from oct_despeckle.align.context import slide
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.inference import inferer, planning
from oct_despeckle.locations import SHIPPED_MODEL
from oct_despeckle.sharing.portable import OneStep, as_program, as_torchscript
from oct_despeckle.simulation.volumes import simulate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU, and torch finds none")
GPU = "cuda"
FORMAT_1 = Path(__file__).parent / "models/format-1"


@pytest.fixture(autouse=True)
def full_float32():
    """Otherwise a GPU's convolutions keep only ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def made():
    return simulate((12, 160, 127), seed=6)


@pytest.fixture(scope="module")
def scans(made):
    return made.noisy.astype(np.float32)


def assert_close(gpu, cpu):
    """Rounding may tip a column's shift by a row, so a few pixels differ by more than the rest."""
    assert (gpu.shape, gpu.dtype) == (cpu.shape, cpu.dtype)
    np.testing.assert_array_equal(np.isnan(gpu), np.isnan(cpu))
    assert np.isclose(gpu, cpu, rtol=2e-3, atol=0.02, equal_nan=True).mean() > 0.99
    assert np.nanmean(np.abs(gpu.astype(float) - cpu)) < 2e-4 * np.nanmean(np.abs(cpu.astype(float)))


def assert_as_on_the_cpu(volume, **options):
    gpu, cpu = (denoise(volume, device=device, precision="float32", **options) for device in (GPU, "cpu"))
    for pair in zip(gpu, cpu, strict=True) if options.get("uncertainty") else [(gpu, cpu)]:
        assert_close(*pair)


def with_fill(scans):
    scans = scans.copy()
    scans[0, :7], scans[1, -9:], scans[2, :, :13], scans[3, 40:50, 60:70] = 0, 400, -9999, np.nan
    scans[4], scans[5, 30, 30] = np.nan, 700
    return scans


FORMS = {
    "uint8": lambda scans: scans.astype("u1"),
    "uint16 under a bar": lambda scans: np.pad(scans.astype("u2"), ((0, 0), (4, 0), (0, 0)), constant_values=65535),
    "float64, transposed in memory": lambda scans: np.asfortranarray(scans, "f8"),
    "fill": with_fill,
    "linear": lambda scans: np.where(np.arange(127) < 9, np.float32("nan"), 10 ** (scans / 60)),
    "enlarged": lambda scans: np.stack([Image.fromarray(scan).resize((254, 400)) for scan in scans[:3]]),
    "a jump": lambda scans: np.stack([slide(scan, 11 * (index > 5)) for index, scan in enumerate(scans)]),
    "one scan": lambda scans: scans[0],
    "tiny": lambda scans: scans[:2, 60:69, :7],
}


@pytest.mark.parametrize("form", FORMS)
def test_an_array_and_its_error_come_out_as_on_the_cpu(scans, form):
    assert_as_on_the_cpu(FORMS[form](scans), uncertainty=True)


@pytest.mark.parametrize(
    "options",
    [{"steps": 3}, {"steps": 2, "eta": 1.0}, {"sampler": "ddpm", "t": 2}, {"t": 0}, {"context": False}],
    ids=str,
)
def test_each_sampler_gives_the_cpus_result(scans, options):
    assert_as_on_the_cpu(scans[:3], **options)


def test_a_format_1_model_gives_the_cpus_result(scans):
    assert_as_on_the_cpu(scans, model=FORMAT_1)


def test_monais_own_network_gives_the_cpus_result(scans):
    torch.manual_seed(0)
    network = DiffusionModelUNet(2, 1, 1, 1, (8, 8), (False, False), norm_num_groups=8).eval()
    torch.nn.init.normal_(network.out[2].conv.weight, std=0.05)
    (despeckler,) = workflows.build(["inference"], ["inferer"], pad_to=64, precision="float32")
    cpu = despeckler.despeckle(scans[:2, 50:90, :41], network).scans
    assert_close(despeckler.despeckle(scans[:2, 50:90, :41], network.to(GPU)).scans, cpu)


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_half_precision_costs_little(made, scans, precision):
    half, full = (denoise(scans, device=GPU, precision=one) - made.truth for one in (precision, "float32"))
    assert not np.array_equal(half, full)
    assert 10 * np.log10(np.mean(half**2) / np.mean(full**2)) < 0.05


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.bfloat16, torch.float32])
def test_a_tensor_stays_on_its_gpu_and_gives_what_it_gives_from_the_host(scans, dtype):
    tensor = torch.from_numpy(scans).to(dtype).permute(2, 1, 0)
    results = denoise(tensor.to(GPU), axes="wds", uncertainty=True)
    for result, expected in zip(results, denoise(tensor, axes="wds", uncertainty=True, device=GPU), strict=True):
        assert (result.device.type, expected.device.type, result.dtype) == (GPU, "cpu", expected.dtype)
        assert torch.equal(result.cpu().float(), expected.float())
    assert denoise(tensor[..., :1].to(GPU), axes="wds", device="cpu").device.type == GPU


def test_the_transform_and_the_inferer_keep_a_gpus_metatensor(scans):
    image, expected = MetaTensor(torch.from_numpy(scans)[None].to(GPU), meta={"eye": "L"}), denoise(scans, device=GPU)
    item = Despeckled("image", uncertainty_key="error")({"image": image})
    despeckler, network = workflows.build(["inference"], ["inferer", "network_def"], device=GPU)
    for result in (item["image"], despeckler(image, network)):
        assert (result.device.type, result.meta["eye"]) == (GPU, "L")
        np.testing.assert_allclose(result[0].cpu(), expected, atol=0.01)
    assert item["image_error"].device.type == GPU


def test_loose_scans_side_by_side_come_out_as_one_by_one(scans):
    despeckler, network = workflows.build(["inference"], ["inferer", "network_def"], device=GPU)
    loose = [scans[index : index + 1, :, : 127 - index % 2] for index in range(6)]
    for scan, result in zip(loose, despeckler.despeckle_many(loose, network, [None] * 6), strict=True):
        np.testing.assert_allclose(result.scans, denoise(scan, device=GPU), atol=0.01)


def test_many_chunks_give_what_one_gives(scans, monkeypatch):
    long, done = np.concatenate([scans, scans[::-1]] * 2), []
    whole = denoise(long, device=GPU, precision="float32")
    monkeypatch.setitem(planning.BATCH_PIXELS, "cuda", 100_000)
    assert_close(denoise(long, device=GPU, precision="float32", progress=done.append), whole)
    assert sum(done) == 48 and len(done) > 2


def test_scaling_alignment_and_restoring_wait_for_the_gpu_per_chunk_and_not_per_scan(scans):
    def waits(volume):
        denoise(volume, device=GPU)
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                denoise(volume, device=GPU)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in caught)

    assert 0 < waits(np.concatenate([scans, scans[::-1]] * 8)) < waits(scans) + 20


def test_less_is_done_at_once_when_memory_runs_out(scans, monkeypatch):
    long, chunks, usual = np.concatenate([scans, scans[::-1]] * 10), [], inferer.Chunk
    torch.cuda.reset_peak_memory_stats()
    whole = denoise(long, device=GPU, precision="float32")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 3
    monkeypatch.setattr(inferer, "Chunk", lambda *given: chunks.append(len(given[1])) or usual(*given))
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        assert_close(denoise(long, device=GPU, precision="float32"), whole)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert chunks[-1] < chunks[0] == len(long)


def test_the_command_gives_the_functions_pixels_for_volumes_and_loose_scans(made, cli, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    np.save(source / "volume.npy", made.noisy)
    loose = {name: made.noisy[index, :, : 127 - index % 2] for index, name in enumerate("abcde")}
    for name, scan in loose.items():
        Image.fromarray(scan).save(source / f"{name}.png")
    cli("denoise", source, out, "--device", GPU, "--axes", "sdw")
    np.testing.assert_array_equal(np.load(out / "volume.npy"), denoise(made.noisy, device=GPU))
    for name, scan in loose.items():
        np.testing.assert_allclose(np.asarray(Image.open(out / f"{name}.png"), int), denoise(scan, device=GPU), atol=1)


@pytest.mark.parametrize("kind", ["pt2", "ts"])
def test_a_graph_exported_on_the_cpu_runs_on_a_gpu(kind):
    model, unit, t = load_model(SHIPPED_MODEL), torch.rand(3, 1, 70, 51), torch.tensor([5, 30, 60])
    if kind == "pt2":
        step = torch.export.load(io.BytesIO(as_program(model, 512))).module().to(GPU)
    else:
        step = torch.jit.load(io.BytesIO(as_torchscript(model, 512)), map_location=GPU)
    torch.testing.assert_close(step(unit.to(GPU), t.to(GPU)).cpu(), OneStep(model, 512)(unit, t), atol=1e-3, rtol=0)
