"""Training a learned baseline on patches.

Baselines get our optimiser and its falling rate, which reach in minutes what their authors' Adam takes hours for.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from oct_despeckle.arrays import Floats
from oct_despeckle.training.forward import autocast
from oct_despeckle.training.muon import Muon
from oct_despeckle.training.simulated import crop

RATE, WARMUP, CHECKS = 0.001, 30, 5


def fit(
    network: nn.Module, loss: Callable[[Tensor], Tensor], scans: Floats, *, steps: int, batch: int, size: int
) -> list[float]:
    """Train on crops of `scans`, (count, channels, rows, columns). Returns a fixed set's loss after each fifth."""
    device = next(network.parameters()).device

    def loss_of_batch(*seed: int) -> Tensor:
        rng = np.random.default_rng(seed)
        torch.manual_seed(rng.integers(2**31))
        pairs = ([crop(rng, scans[rng.integers(len(scans))], size) for _ in range(2)] for _ in range(batch))
        patches = np.stack([max(pair, key=lambda patch: patch[-1].std()) for pair in pairs])  # more often of tissue
        with autocast(device):
            return loss(torch.from_numpy(patches).to(device))

    network.to(memory_format=torch.channels_last)
    optimizer, curve = Muon(network.parameters(), lr=RATE), []
    for step in trange(1, steps + 1, desc=f"Training {type(network).__name__}", leave=False, disable=None):
        for group in optimizer.param_groups:
            group["lr"] = RATE * min(step / WARMUP, 1 - (step - 1) / steps)
        optimizer.zero_grad()
        loss_of_batch(0, step).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        if step * CHECKS % steps < CHECKS:
            with torch.no_grad():
                curve.append(float(np.mean([loss_of_batch(1, number).item() for number in range(32)])))
    return curve
