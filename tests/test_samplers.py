from functools import partial

import numpy as np
import pytest
import torch
from monai.networks.schedulers import DDPMScheduler

from oct_despeckle import workflows
from oct_despeckle.diffusion.denoiser import Denoiser
from oct_despeckle.diffusion.noise import NOISE_SOURCES
from oct_despeckle.diffusion.samplers import ddim, ddpm, visited_steps
from oct_despeckle.diffusion.schedule import alpha_bars, nearest_step, noise_levels

SCHEDULER = DDPMScheduler(100, beta_end=6e-3, clip_sample=False)
ALPHA_BARS = alpha_bars(SCHEDULER)
X0 = torch.linspace(-1, 1, 64).view(1, 1, 8, 8)


def draws(seed=0):
    return partial(torch.randn, X0.shape, generator=torch.Generator().manual_seed(seed))


def diffused(t):
    return SCHEDULER.add_noise(X0, draws(9)(), torch.tensor([t - 1]))


def true_noise(x, timesteps):
    a = SCHEDULER.alphas_cumprod[timesteps]
    return (x - a.sqrt() * X0) / (1 - a).sqrt()


ORACLE = Denoiser(true_noise, SCHEDULER)


def test_the_schedule_is_the_papers():
    (scheduler,) = workflows.build(["train"], ["scheduler"])
    assert torch.allclose(scheduler.betas, torch.linspace(1e-4, 6e-3, 100))
    assert (scheduler.variance_type, scheduler.clip_sample) == ("fixed_large", False)
    assert noise_levels(scheduler)[[0, 46, 100]].tolist() == pytest.approx([0, 0.26, 0.6], abs=0.005)
    assert [nearest_step(scheduler, sigma) for sigma in (0, 0.26, 5)] == [0, 46, 100]


@pytest.mark.parametrize("t", [1, 7, 46, 100])
@pytest.mark.parametrize(
    "sampler",
    [
        *(partial(ddim, steps=steps, eta=eta) for steps, eta in [(1, 0), (10, 0), (10, 0.5), (100, 1)]),
        partial(ddpm, variance_type="fixed_large"),
    ],
)
def test_given_the_true_noise_each_sampler_returns_x0(sampler, t):
    assert torch.allclose(sampler(ORACLE, diffused(t), t, ALPHA_BARS, draws()), X0, atol=1e-5)


def test_ddim_lands_on_the_forward_process_at_each_step_it_visits():
    seen = {}

    def watching(x, t):
        seen[t] = x
        return ORACLE(x, t)

    ddim(watching, diffused(93), 93, ALPHA_BARS, draws(), steps=10, eta=0)
    assert len(seen) == 10
    assert all(torch.allclose(x, diffused(t), atol=1e-5) for t, x in seen.items())


def shrink(x, t):
    return x * (1 - t / 300)


def test_eta_one_on_every_step_is_ddpm_with_the_posterior_variance():
    arguments = (shrink, diffused(40), 40, ALPHA_BARS)
    implicit = ddim(*arguments, draws(), steps=40, eta=1)
    assert torch.allclose(implicit, ddpm(*arguments, draws(), variance_type="fixed_small"), atol=1e-4)
    assert not torch.allclose(implicit, ddpm(*arguments, draws(), variance_type="fixed_large"), atol=1e-3)


def test_ddpm_agrees_with_monais_scheduler():
    monai = DDPMScheduler(100, beta_end=6e-3, clip_sample=False, variance_type="fixed_large", prediction_type="sample")
    x, generator = diffused(30), torch.Generator().manual_seed(0)
    for t in range(30, 0, -1):
        x, _ = monai.step(shrink(x, t), t - 1, x, generator)
    assert torch.allclose(
        ddpm(shrink, diffused(30), 30, ALPHA_BARS, draws(), variance_type="fixed_large"), x, atol=1e-3
    )


def test_visited_steps_fall_from_t_to_zero_without_repeats():
    for t in range(101):
        for steps in (1, 2, 5, 37, 100):
            visited = visited_steps(t, steps)
            assert (visited[0], visited[-1], len(visited)) == (t, 0, min(steps, t) + 1)
            assert (np.diff(visited) < 0).all()


@pytest.mark.parametrize("kind", NOISE_SOURCES)
def test_noise_sources_have_zero_mean_and_unit_variance(kind, rng):
    noise = NOISE_SOURCES[kind](rng, (1, 256, 256))
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)
