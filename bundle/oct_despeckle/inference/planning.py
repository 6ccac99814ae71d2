"""Everything that is decided once for a volume."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from oct_despeckle.batches import CPU
from oct_despeckle.inference.sampling import Chain
from oct_despeckle.intensity.scale import Scale
from oct_despeckle.workers import VALUES_IN_A_CACHE, Crew, count_workers

#: A CPU is quickest when a batch stays near its cache. On a GPU, starting each step must cost less than doing it.
BATCH_PIXELS = {"cpu": 300_000, "cuda": 17_000_000}
#: A GPU gets no more pixels at once than it has this many bytes for. The shipped network takes under half of that.
GPU_BYTES_PER_PIXEL = 1000
#: Scans are uploaded and aligned in chunks. The neighbours beyond a chunk's ends are prepared again with the next.
CHUNK_PIXELS_ON_A_CPU, BATCHES_IN_A_GPUS_CHUNK = 17_000_000, 4
#: On a GPU, one step of scaling or alignment takes on the values of this many batches, as a batch's stack has.
BATCHES_IN_A_GPUS_STEP = 21


def working_device(network_device: torch.device) -> torch.device:
    """Where scans are scaled, aligned and restored. Other accelerators than CUDA may lack float64 or transforms."""
    return network_device if network_device.type == "cuda" else CPU


@dataclass(frozen=True)
class Load:
    """How much is done at once."""

    chunk: int  # scans
    batch: int  # scans in a network pass
    crew: Crew

    @classmethod
    def suiting(cls, device: torch.device, scans: int, pixels: int, radius: int, batch_size: int | None) -> Self:
        """For so many `scans` of so many `pixels` each."""
        if device.type == "cuda":
            room = min(
                BATCH_PIXELS["cuda"], torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_PIXEL
            )
            batch = batch_size or max(1, room // pixels)
            chunk, crew = BATCHES_IN_A_GPUS_CHUNK * room // pixels, Crew(1, BATCHES_IN_A_GPUS_STEP * room)
        else:
            batch = batch_size or max(1, BATCH_PIXELS["cpu"] // pixels)
            chunk, crew = CHUNK_PIXELS_ON_A_CPU // pixels, Crew(count_workers(-(-scans // batch), pixels * batch))
        return cls(-(-max(chunk, 2 * radius, 1) // batch) * batch, batch, crew)

    def alone(self) -> Self:
        return replace(self, crew=replace(self.crew, workers=1))

    def halved(self, scans: int) -> Self:
        """After running out of memory with so many `scans` left.

        Raises:
            MemoryError: if there is nothing left to halve.
        """
        chunk, batch, values = min(self.chunk, scans), min(self.batch, scans), self.crew.values
        if chunk == 1 and values <= VALUES_IN_A_CACHE:
            raise MemoryError("the GPU has no room for one scan of this size; pass --device cpu")
        return type(self)(max(1, chunk // 2), max(1, batch // 2), replace(self.crew, values=max(1, values // 2)))


@dataclass(frozen=True)
class Plan:
    scale: Scale
    chain: Chain
    size: tuple[int, ...]  # of a scaled scan
    shape: tuple[int, ...]  # of a padded one
    radius: int  # the neighbours on each side
    device: torch.device  # for all but the network
    load: Load

    @property
    def crew(self) -> Crew:
        return self.load.crew


def split(scans: range, size: int) -> list[range]:
    return [scans[start : start + size] for start in range(0, len(scans), size)]
