"""Lanczos resampling, as Pillow does it, on any device."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oct_despeckle.batches import transposed, upload

#: The kernel's lobes on each side.
LOBES = 3


@lru_cache(maxsize=16)
def _taps(old: int, new: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each new row of `count` images, the old rows that it is made of, and their weights."""
    stretch, centres = max(old / new, 1), (np.arange(new)[:, None] + 0.5) * old / new
    places = np.floor(centres - LOBES * stretch + 0.5).astype(int) + np.arange(int(np.ceil(2 * LOBES * stretch)))
    distance = (places + 0.5 - centres) / stretch
    weights = np.sinc(distance) * np.sinc(distance / LOBES) * ((abs(distance) < LOBES) & (places >= 0) & (places < old))
    weights = np.tile(weights / weights.sum(axis=1, keepdims=True), (count, 1)).astype(np.float32)
    rows = places.clip(0, old - 1) + old * np.arange(count)[:, None, None]
    return upload(rows.reshape(count * new, -1), device), upload(weights, device)


def _with_rows(images: Tensor, rows: int) -> Tensor:
    count, old, columns = images.shape
    if rows == old:
        return images
    places, weights = _taps(old, rows, count, images.device)
    table = images.reshape(-1, columns).contiguous()
    return F.embedding_bag(places, table, mode="sum", per_sample_weights=weights).view(count, rows, columns)


def resized(images: Tensor, shape: Sequence[int]) -> Tensor:
    """(images, rows, columns) at another size, covering the same area, in float32 unless that is their own size."""
    if images.shape[1:] == tuple(shape):
        return images
    images = images.float()
    if images.shape[2] != shape[1]:
        images = transposed(_with_rows(transposed(images), shape[1]))
    return _with_rows(images, shape[0]).contiguous()
