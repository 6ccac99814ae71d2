"""The network's make-up, and how a volume's scans reach it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from monai.networks.nets import DiffusionModelUNet

from helpers import psnr, spots
from oct_despeckle import InputError, denoise
from oct_despeckle.align.context import slide
from oct_despeckle.diffusion.kinship import measure_kinship
from oct_despeckle.diffusion.model import load_model
from oct_despeckle.diffusion.strays import stray_spots
from oct_despeckle.diffusion.volume_network import VolumeUNet
from oct_despeckle.locations import SHIPPED_MODEL
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate

FORMAT_1 = Path(__file__).parent / "models/format-1"


@pytest.fixture(scope="module")
def dense():
    return simulate((21, 160, 256), seed=6, motion_px=0, speckle=Speckle(looks=2))


def test_the_network_is_monais_without_whole_image_layers():
    network = load_model(SHIPPED_MODEL).network
    assert isinstance(network, DiffusionModelUNet)
    monai = DiffusionModelUNet(2, 25, 8, [0, 1, 1, 1], [32, 32, 48, 64], [False] * 4, norm_num_groups=1).state_dict()
    ours = network.state_dict()
    assert all(
        any(part in name for part in ("norm", "attention", "postconv", "conv1", "conv_in", "out."))
        for name in monai.keys() - ours
    )
    added = ("trust.", "detail.", "out.", "conv_in.", "class_embedding.")
    assert all(name.startswith(added) or "conv1" in name for name in ours.keys() - monai)
    assert all(ours[name].shape == monai[name].shape for name in ours.keys() & monai)


def test_one_channel_is_a_scan_without_neighbours():
    network, x = load_model(SHIPPED_MODEL).network, torch.rand(2, 1, 34, 50)
    alone = network(x)
    assert alone.shape == (2, 2, 34, 50)
    assert torch.allclose(alone, network(torch.cat([x, *[x * torch.nan] * 20], dim=1)), atol=1e-5)


def test_a_network_grown_from_format_1_starts_as_that_network():
    old = load_model(FORMAT_1)
    grown = VolumeUNet(scheduler=old.scheduler, channels=[4, 4, 8], num_res_blocks=[0, 1, 1], neighbours=20)
    grown.inherit(old.network)
    x = torch.rand(1, 1, 32, 48)
    assert torch.allclose(grown(x)[:, :1], old.network(x), atol=1e-5)


def test_a_format_1_model_gives_what_it_gave_in_a_dense_volume():
    stored = np.load(FORMAT_1.with_name("format-1-volume.npz"))
    assert np.abs(denoise(stored["noisy"], model=FORMAT_1).astype(int) - stored["result"]).max() <= 1
    assert np.abs(denoise(stored["noisy"], model=FORMAT_1, context=False).astype(int) - stored["result"]).max() > 1


def test_a_format_1_model_says_that_it_has_no_uncertainty(small):
    with pytest.raises(InputError, match="has no uncertainty"):
        denoise(small, model=FORMAT_1, uncertainty=True)


def test_a_format_1_model_is_spared_copies_and_strangers(eye):
    scans = np.stack([eye.noisy[3], eye.noisy[2], eye.noisy[3], eye.noisy[3, ::-1], eye.noisy[3] // 2]) / np.float32(
        128
    )
    _, trust = load_model(FORMAT_1).network.weigh(torch.from_numpy(scans)[None], torch.ones(1, 4).bool(), None)
    assert trust[0, 1:].tolist() == [0, 0, 0]


def test_kinship_tells_copies_and_other_anatomy_from_fresh_noise(rng):
    truth = simulate((1, 160, 256), seed=1).truth[0]
    scan, fresh, other = np.stack([truth, truth, np.roll(truth, 5, axis=0)]) + rng.normal(0, 20, (3, 160, 256))
    kin = measure_kinship(torch.from_numpy(np.stack([scan, other, fresh, scan, scan / 2]).astype("f4"))[None])
    assert kin.shared_noise[0].tolist() == pytest.approx([0, 0, 1, 1], abs=0.1)
    assert kin.noise_shared_inwards[0].tolist() == pytest.approx([0, 0, 1, 1], abs=0.1)
    assert kin.persistence_across[0, 0] > 0.8 > 0.15 > abs(kin.persistence_across[0, 1])
    assert kin.log_contrast[0, 3] == pytest.approx(np.log(0.5), abs=0.01)


def test_only_a_spot_that_noise_cannot_explain_is_a_stray(rng):
    differences = torch.from_numpy(rng.standard_normal((1, 2, 160, 128)).astype("f4"))
    differences[0, 1] += torch.from_numpy(spots(3, 1.5))
    strays = stray_spots(differences)[0]
    assert strays[0].mean() < 0.005
    assert strays[1, 20::40, 24::40].min() == 1


def test_the_tenth_scan_away_counts_and_the_eleventh_does_not(dense):
    def result(changed):
        scans = dense.noisy[:13].astype(np.float32)
        scans[changed] = scans[changed, :, ::-1]  # which leaves the volume's scale nearly as it was
        return denoise(scans, scale="log", precision="float32")[0]

    plain = result([])
    assert np.array_equal(result(12), plain)
    assert not np.array_equal(result(10), plain)


def test_a_result_does_not_depend_on_the_batches(dense):
    scans = dense.noisy[:13, :, :96].astype(np.float32)
    one, five = (denoise(scans, batch_size=size, precision="float32", uncertainty=True) for size in (1, 5))
    np.testing.assert_allclose(one, five, atol=0.01)


def test_eye_motion_costs_little(dense):
    noisy, truth = (volume[4:17].astype(np.float32) for volume in (dense.noisy, dense.truth))
    inside = np.s_[:, 14:-14, 14:-14]  # moving the scans makes up what lies at their edges
    still = psnr(denoise(noisy)[inside], truth[inside])
    for volume in (noisy, truth):
        volume[7:] = [np.roll(slide(scan, 11), 6, axis=0) for scan in volume[7:]]
    assert psnr(denoise(noisy)[inside], truth[inside]) > still - 0.1
