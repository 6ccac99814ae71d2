"""The engines, the graphs that they are fed, and the devices and processes that they run in."""

import copy
import logging
import os

import numpy as np
import onnx
import pytest
import torch

from helpers import psnr, python
from oct_despeckle import InputError, denoise, distributed, workflows
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.inference import compiled, engines, graphs
from oct_despeckle.locations import SHIPPED_MODEL

needs_openvino = pytest.mark.skipif(not compiled.find_spec("openvino"), reason="needs OpenVINO")


def shaken(network, seed=0):
    """Other weights and another schedule, as after training. No layer is left at zero."""
    generator = torch.Generator().manual_seed(seed)
    network.eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
    network.sigmas *= 1.1
    return network


def compact(channels, num_res_blocks, neighbours):
    scheduler = load_model(SHIPPED_MODEL).scheduler
    return CompactUNet(scheduler=scheduler, channels=channels, num_res_blocks=num_res_blocks, neighbours=neighbours)


def shipped():
    return copy.deepcopy(load_model(SHIPPED_MODEL).network)


def default():
    return workflows.build(["train"], ["network_def"])[0]


def of_release_0_2():
    return compact((32, 32, 48, 64), (0, 1, 1, 1), 4)


def assert_runs_as_torch(engine, network, batch=2, rows=3, columns=5):
    """The sides are counted in strides."""
    generator, sides = torch.Generator().manual_seed(0), (rows * network.stride, columns * network.stride)
    x, images = torch.randn(batch, 1 + network.context_channels, *sides, generator=generator).tensor_split([1], dim=1)
    trust, timesteps = torch.rand(batch, network.context_channels, generator=generator), torch.arange(batch) * 45 + 3
    trust[:, 0], trust[:, 1] = 0, 1
    inputs = (x / 2, images / 2, trust, timesteps)
    torch.testing.assert_close(engine(*inputs), network.estimate(*inputs), atol=1e-4, rtol=1e-4)


@needs_openvino
@pytest.mark.parametrize("pixels", [1, engines.PIXELS_WORTH_A_FIXED_SHAPE])
@pytest.mark.parametrize("make", [default, of_release_0_2])
def test_the_shipped_graphs_are_current(make, pixels, monkeypatch):
    """If this fails after a change to a network, run scripts/build_graphs.py."""
    monkeypatch.delattr(graphs, "to_onnx")
    network = shaken(make())
    engine = engines.pick_engine(network, "float32", pixels, 1)
    assert (engine.name, engine.precision) == ("openvino", "float32")
    for shape in ((1, 1, 2), (3, 9, 13)):
        assert_runs_as_torch(engine, network, *shape)


def test_the_shipped_graphs_hold_no_weights_or_paths():
    assert set(graphs.SHIPPED_GRAPHS.iterdir()) == {graphs.shipped_path(make()) for make in (default, of_release_0_2)}
    assert graphs.shipped_path(shipped()).is_file()
    for path in graphs.SHIPPED_GRAPHS.iterdir():
        assert sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer) < 1000
        assert b".py" not in path.read_bytes()


@needs_openvino
def test_a_network_of_another_shape_is_exported_once_a_job_is_large_enough():
    network = shaken(compact((8, 8), (0, 1), 2))
    for pixels, name in ((1, "pytorch"), (engines.PIXELS_WORTH_EXPORTING, "openvino")):
        engine = engines.pick_engine(network, "float32", pixels, 1)
        assert engine.name == name
        assert_runs_as_torch(engine, network)


def test_an_engine_follows_its_networks_weights():
    network = shipped()
    for seed in range(2):
        shaken(network, seed)
        assert_runs_as_torch(engines.pick_engine(network, "float32", 1, 1), network)
    assert engines.pick_engine(network.requires_grad_(), "float32", 1, 1).name == "pytorch"


def test_without_openvino_torch_gives_the_same_result(small, monkeypatch):
    scans = small.astype(np.float32)
    usual = denoise(scans, precision="float32", device="cpu")
    monkeypatch.setattr(compiled, "find_spec", lambda name: None)
    monkeypatch.setattr(compiled, "_runtime", compiled._runtime.__wrapped__)
    assert engines.pick_engine(shipped(), "float32", 10**9, 1).name == "pytorch"
    np.testing.assert_allclose(denoise(scans, precision="float32", device="cpu"), usual, atol=0.01)


@pytest.mark.skipif(not distributed.has_bfloat16(torch.device("cpu")), reason="needs a CPU with bfloat16")
@pytest.mark.parametrize("worth", [0, 10**9], ids=["fixed shape", "free shape"])
def test_bfloat16_costs_little(eye, monkeypatch, worth):
    plain = denoise(eye.noisy, precision="float32", device="cpu")
    monkeypatch.setattr(engines, "PIXELS_WORTH_A_FIXED_SHAPE", worth)
    reduced = denoise(eye.noisy, precision="bfloat16", device="cpu")
    assert not np.array_equal(reduced, plain)
    assert psnr(reduced, eye.truth) > psnr(plain, eye.truth) - 0.05


AFTER_A_FIRST_CALL = """
import os, signal, sys, numpy as np, torch, oct_despeckle
torch.set_num_threads(2)
scans = np.random.default_rng(0).normal(100, 20, (3, 160, 128)).astype(np.float32)
first = oct_despeckle.denoise(scans, precision="float32", device="cpu")
torch.ones(10**6).exp()  # starts OpenMP's threads, if nothing has yet
assert not [name for name in sys.modules if name.startswith("openvino") and "telemetry" in name]
child = os.fork()
signal.alarm(60)  # a hung process ends itself
np.testing.assert_allclose(oct_despeckle.denoise(scans, precision="float32", device="cpu"), first, atol=0.01)
if child:
    assert os.waitpid(child, 0)[1] == 0
    assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_first_call_loads_no_analytics_and_a_process_forked_after_it_works_and_ends():
    result = python("-c", AFTER_A_FIRST_CALL, env=os.environ | {"OMP_WAIT_POLICY": "passive"})
    assert result.returncode == 0, result.stderr


@pytest.fixture
def two_cards(monkeypatch):
    """Pretends that there are two cards. torch was built for the second alone."""

    class Probe:
        def __init__(self, _size, device):
            self.device = torch.device(device)

        def item(self):
            if self.device.index != 1:
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", Probe)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    distributed._gpu_or_cpu.cache_clear()
    yield
    distributed._gpu_or_cpu.cache_clear()


def test_a_card_that_torch_was_not_built_for_is_passed_over_with_one_message(two_cards, caplog):
    with caplog.at_level(logging.WARNING):
        assert [distributed.default_device().type for _ in range(2)] == ["cpu", "cpu"]
    (message,) = caplog.messages
    assert message.startswith("Running on the CPU") and message.endswith("for execution on the device")
    with pytest.raises(InputError, match="cuda:0: CUDA error: no kernel image"):
        distributed.check_device("cuda:0")


@pytest.mark.parametrize("rank", ["1", "3"])
def test_each_rank_takes_its_own_card(two_cards, monkeypatch, rank):
    monkeypatch.setenv("LOCAL_RANK", rank)
    assert distributed.default_device() == distributed.check_device("cuda") == torch.device("cuda:1")


@pytest.mark.parametrize("device", ["hpu", "meta", "cuda:99", "gpu"])
def test_an_unusable_device_is_refused(device):
    with pytest.raises(InputError, match=f"cannot use the device {device}"):
        distributed.check_device(device)
