import numpy as np
import pytest

from helpers import load
from oct_despeckle.intensity.noise import estimate_noise
from oct_despeckle.simulation import volumes
from oct_despeckle.simulation.retina import DISEASES
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate


def test_the_truth_is_the_mean_of_many_scans():
    made = simulate((200, 48, 32), spacing_um=0, motion_px=0)
    assert np.ptp(made.truth, axis=0).max() < 0.01
    error = made.noisy.mean(axis=0) - made.truth[0]
    assert abs(error.mean()) < 0.3
    assert error.std() == pytest.approx((made.noisy - made.truth).std() / 200**0.5, rel=0.1)


def test_speckle_has_the_statistics_of_log_intensity(rng):
    one, four = (Speckle(looks=looks).draw(rng, (256, 256)) for looks in (1, 4))
    assert (one.std(), four.std()) == pytest.approx((5.57, 2.31), rel=0.02)  # 4.34 x the root of trigamma(looks)
    assert np.mean((one / one.std()) ** 3) == pytest.approx(-1.14, abs=0.1)
    assert estimate_noise(one) == pytest.approx(5.57, rel=0.07)


def test_anatomy_does_not_depend_on_how_many_scans_are_made_at_once(monkeypatch):
    whole = simulate((5, 64, 64), diseases=DISEASES).truth
    monkeypatch.setattr(volumes, "SCANS_AT_A_TIME", 2)
    np.testing.assert_allclose(simulate((5, 64, 64), diseases=DISEASES).truth, whole, atol=0.01)


def test_the_command_writes_a_volume_and_its_truth(tmp_path, cli, refusal):
    for name, flags in (("noisy.nii.gz", []), ("noisy", ["--format", "png"])):
        cli("simulate", tmp_path, "--shape", 3, 64, 48, "--seed", 4, *flags)
        assert np.array_equal(load(tmp_path / name), simulate((3, 64, 48), seed=4).noisy)
    assert np.array_equal(load(tmp_path / "truth.nii.gz"), simulate((3, 64, 48), seed=4).truth)
    assert "already exists" in refusal("simulate", tmp_path)
    assert "diseases" in refusal("simulate", tmp_path / "b", "--diseases", "gout")
