"""Reverse chains from xₜ to x₀, or to the x of an earlier step, `stop`. `alpha_bars` is indexed by t, with ᾱ₀ = 1.

MONAI's `DDIMScheduler.step` lands on the wrong step when it skips, and `DDPMScheduler.step` draws Gaussian noise for
a whole batch at once, so the updates are written out here.
"""

from collections.abc import Callable
from itertools import pairwise
from math import sqrt

from torch import Tensor

Denoiser = Callable[[Tensor, int], Tensor]
Noise = Callable[[], Tensor]


def visited_steps(t: int, steps: int, stop: int = 0) -> list[int]:
    """From t down to `stop` in at most `steps` nearly equal jumps."""
    steps = min(steps, t - stop)
    return [stop - (stop - t) * remaining // steps for remaining in range(steps, -1, -1)] if steps else [t]


def ddim(
    denoiser: Denoiser, x: Tensor, t: int, alpha_bars: Tensor, noise: Noise, *, steps: int, eta: float, stop: int = 0
) -> Tensor:
    """Song et al. (2021), equations 12 and 16. One step goes straight to x̂₀."""
    for now, then in pairwise(visited_steps(t, steps, stop)):
        x0 = denoiser(x, now)
        if then == 0:
            return x0
        a, a_then = float(alpha_bars[now]), float(alpha_bars[then])
        sigma = eta * sqrt((1 - a_then) / (1 - a) * (1 - a / a_then))
        epsilon = (x - sqrt(a) * x0) / sqrt(1 - a)
        x = sqrt(a_then) * x0 + sqrt(1 - a_then - sigma**2) * epsilon
        if sigma:
            x = x + sigma * noise()
    return x


def ddpm(
    denoiser: Denoiser, x: Tensor, t: int, alpha_bars: Tensor, noise: Noise, *, variance_type: str, stop: int = 0
) -> Tensor:
    """The ancestral chain, by the paper's equation 7, with variance βₜ ("fixed_large") or the posterior's."""
    for now in range(t, stop, -1):
        x0 = denoiser(x, now)
        if now == 1:
            return x0
        a, a_then = float(alpha_bars[now]), float(alpha_bars[now - 1])
        beta = 1 - a / a_then
        mean = (sqrt(a_then) * beta * x0 + sqrt(1 - beta) * (1 - a_then) * x) / (1 - a)
        x = mean + sqrt(beta if variance_type == "fixed_large" else beta * (1 - a_then) / (1 - a)) * noise()
    return x
