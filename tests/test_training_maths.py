"""What training computes, against closed forms."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from oct_despeckle import InputError, workflows
from oct_despeckle.diffusion.network import CompactUNet
from oct_despeckle.diffusion.trust import offsets
from oct_despeckle.training.best_weights import harms
from oct_despeckle.training.forward import GaussianForward, SpeckleForward
from oct_despeckle.training.loss import ERROR_FLOOR, RIM, UNSEEN, DespeckleLoss, fading, invention, surprise
from oct_despeckle.training.patches import Patches, arrange_context, as_example, lasting_detail
from oct_despeckle.training.validation import SCORES

ALPHA_BAR = np.cumprod(1 - np.linspace(1e-4, 6e-3, 100))
SIGMA = np.sqrt(1 / ALPHA_BAR - 1)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def scheduler():
    return workflows.build(["train"], ["scheduler"])[0]


def batch_of(run, target, label, sigma, lesions=0.0):
    patch = {"image": arrange_context(run, target), "label": label, "lesions": lesions + 0 * label, "sigma": sigma}
    return default_collate([as_example(patch)])


def test_the_papers_target_is_the_noise_that_was_added(scheduler, rng):
    x0 = torch.from_numpy(rng.uniform(-1, 1, (8, 1, 16, 16)).astype("f4"))
    x, epsilon, (index,), _ = GaussianForward(scheduler=scheduler)({"label": x0, "seed": torch.tensor([3])}, CPU)
    a = ALPHA_BAR[index.numpy()].reshape(-1, 1, 1, 1)
    np.testing.assert_allclose(x, np.sqrt(a) * x0.numpy() + np.sqrt(1 - a) * epsilon.numpy(), atol=1e-4)
    assert epsilon.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("index", [0, 1, 45, 99])
def test_a_speckled_scan_is_x_at_the_step_of_its_noise(scheduler, rng, index):
    scan, x0 = rng.uniform(-1, 1, (2, 1, 16, 16))
    forward = SpeckleForward(scheduler=scheduler, neighbours=0, stride=2)
    x, target, (timesteps,), _ = forward(batch_of(scan, 0, x0, SIGMA[index]), CPU)
    assert timesteps.tolist() == [index]
    np.testing.assert_allclose(x[0], np.sqrt(ALPHA_BAR[index]) * scan, atol=1e-3)
    np.testing.assert_allclose(target[0, 0], x0[0], atol=1e-6)
    np.testing.assert_allclose(target[0, 2], SIGMA[index], rtol=1e-3)


def test_the_network_reads_x_with_the_same_noise_levels(scheduler, rng):
    network = CompactUNet(scheduler=scheduler, channels=[4, 8], num_res_blocks=[0, 1], neighbours=0)
    np.testing.assert_allclose(network.sigmas, SIGMA, rtol=1e-3)
    reading = network.read(torch.full((1, 1, 8, 8), 0.5 * ALPHA_BAR[60] ** 0.5), torch.tensor([60]))
    np.testing.assert_allclose(reading.blur, 0.5, rtol=1e-5)
    np.testing.assert_allclose(reading.z, 0, atol=1e-5)


@pytest.mark.parametrize(("scans", "weight"), [(1, 1 + 0.5 * 3), (3, 1 + 0.5 * 50)])
def test_lesions_weigh_more_and_most_among_neighbours(scheduler, scans, weight):
    forward = SpeckleForward(scheduler=scheduler, neighbours=4, stride=2, lesion_weight=3, context_lesion_weight=50)
    _, target, _, _ = forward(batch_of(np.zeros((scans, 8, 8)), 0, np.zeros((1, 8, 8)), 0.2, lesions=0.5), CPU)
    np.testing.assert_allclose(target[0, 1], weight)


@pytest.mark.parametrize("neighbours", [2, 4, 20])
def test_training_takes_the_neighbours_that_inference_does(scheduler, neighbours):
    run = np.arange(-10.0, 11)[:, None, None] * np.ones((8, 8))
    x, *_ = SpeckleForward(scheduler=scheduler, neighbours=neighbours, stride=2)(
        batch_of(run, 10, run[10:11], 0.2), CPU
    )
    assert x[0, 1:, 0, 0].tolist() == offsets(neighbours // 2)
    assert offsets(1) == [-1, 1]


def test_the_loss_is_the_log_of_the_weighted_error_in_units_of_the_noise():
    x0, weight, prediction = torch.zeros(1, 1, 32, 32), torch.ones(1, 1, 32, 32), torch.zeros(1, 1, 32, 32)
    weight[..., 10, 10], prediction[..., 10, 10], prediction[..., 20, 20] = 7, 0.5, 1.0
    loss = DespeckleLoss(invention_weight=0, fading_weight=0, error_weight=0)
    target = torch.cat([x0, weight, x0 + 0.25, x0], dim=1)
    assert float(loss(prediction, target)) == pytest.approx(np.log((7 * 2**2 + 4**2) / 32**2 + ERROR_FLOOR))
    assert loss(prediction.roll(RIM - 21, dims=3), target) > loss(prediction.roll(1, dims=3), target) + 0.5


def test_only_a_spot_that_the_truth_lacks_is_an_invention():
    flat, spot = torch.zeros(2, 1, 1, 32, 32)
    spot[..., 14:18, 14:18] = 1
    assert float(invention(spot, flat)) == pytest.approx(16 * (1 - 4 / 49 - UNSEEN) ** 2 / (2 * 32**2))
    assert invention(-spot, flat) == pytest.approx(float(invention(spot, flat)))
    assert invention(spot, spot) == invention(flat, spot) == 0


def test_fading_is_the_error_along_the_lasting_detail():
    detail = torch.sin(torch.arange(64) * torch.pi / 2).expand(1, 1, 32, 64)
    assert float(fading(-0.4 * detail, detail)) == pytest.approx(0.4**2 * 0.5, rel=1e-4)
    assert float(fading(detail.roll(1, dims=3), detail)) == pytest.approx(0, abs=1e-6)


def test_lasting_detail_is_what_runs_across_scans(rng):
    ridges, grain = np.tile(np.sin(np.arange(64.0) * 1.3), (9, 32, 1)), rng.standard_normal((9, 32, 64))
    np.testing.assert_allclose(lasting_detail(ridges, 4)[0, :, 12:-12], ridges[0, :, 12:-12], atol=0.01)
    assert lasting_detail(grain, 4).std() < 0.05
    assert not lasting_detail(ridges[:1], 0).any()


def test_the_likeliest_standard_error_is_the_true_one():
    error, widths = 0.3 * torch.randn(1, 1, 64, 64, generator=torch.manual_seed(0)), [0.2, 0.25, 0.3, 0.35, 0.4]
    assert min(widths, key=lambda width: surprise(error, torch.tensor(width))) == 0.3


def test_validation_measures_what_it_names():
    target, ridges = torch.zeros(3, 4, 50, 40), 0.01 * torch.sin(torch.arange(40) * torch.pi / 2)
    target[:, 2], target[1, 0, 9, 9], target[2, 0], target[2, 3] = 0.2, 1, ridges, ridges
    prediction = torch.cat([0.6 * target[:, :1], torch.full((3, 1, 50, 40), 0.001)], dim=1)
    prediction[2, 0, 20, 20] = 0.3
    figures = {name: float(torch.div(*terms(prediction, target))) for name, terms in SCORES.items()}
    assert figures["lesions_kept"] == pytest.approx(0.6)
    assert figures["fibres_kept"] == pytest.approx(0.6, abs=1e-3)
    assert figures["specks"] == pytest.approx(1e6 / 2000)
    assert figures["coverage"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("lesions_kept", 0.7), ("fibres_kept", 0.7), ("specks", 4), ("coverage", 0.85), ("coverage", 0.995),
     ("known_truth_psnr", 29.5), ("fibres_kept", float("nan"))],
)  # fmt: skip
def test_no_gain_excuses_a_harm(name, value):
    initial = {
        "psnr": 30,
        "known_truth_psnr": 30,
        "lesions_kept": 0.8,
        "fibres_kept": 0.8,
        "specks": 1,
        "coverage": 0.95,
    }
    assert harms({**initial, "psnr": 40}, initial) == []
    assert harms({**initial, "psnr": 40, name: value}, initial) == [name]


@pytest.mark.parametrize("settings", [{"size": 8, "seed": 0}, {"size": 100.5, "seed": 0}, {"size": 64, "seed": -1}])
def test_unusable_patch_settings_are_refused(settings):
    with pytest.raises(InputError, match="must be a whole number"):
        Patches(data=[], shares=[1], **settings)
