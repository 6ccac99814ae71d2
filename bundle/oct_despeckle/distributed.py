"""Several processes under `torchrun`. Everything here also works in a single one."""

import logging
import os
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist
from torch import nn

from oct_despeckle.errors import InputError, one_line

log = logging.getLogger(__name__)


def world() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _own_gpu() -> torch.device:
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def default_device() -> torch.device:
    """This process's GPU, if there is one and torch can compute on it."""
    return _gpu_or_cpu(_own_gpu(), os.getpid()) if torch.cuda.is_available() else torch.device("cpu")


@cache
def _gpu_or_cpu(gpu: torch.device, _process: int) -> torch.device:
    """Each process finds out for itself, once: a forked one cannot use the card that its parent did."""
    try:
        return check_device(gpu)
    except InputError as error:
        log.warning("Running on the CPU: %s", error)
        return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def check_device(device: torch.device | str) -> torch.device:
    """The device with its number. Under `torchrun`, a bare "cuda" is the card of the local rank."""
    try:
        if torch.device(device) == torch.device("cuda") and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
            device = _own_gpu()
        probe = torch.ones(1, device=device)  # runs a kernel, which fails on a card that torch was not built for
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"cannot use the device {device}: {one_line(error)[:120]}") from error
    return probe.device


def join(device: torch.device | str) -> None:
    """Check that the device exists, and meet the other ranks. They may wait long for each other in a large cohort."""
    device = check_device(device)
    if world()[1] > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=7))


def leave() -> None:
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def parallel(network: nn.Module) -> nn.Module:
    if not dist.is_initialized():
        return network
    return nn.parallel.DistributedDataParallel(network)


def agree(value: float) -> float:
    """The largest of the ranks' values."""
    shared = torch.tensor(value, dtype=torch.float64)
    if dist.is_initialized():
        dist.all_reduce(shared, dist.ReduceOp.MAX)
    return float(shared)
