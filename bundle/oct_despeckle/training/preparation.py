"""From a user's raw volumes to blocks of scans with their self-fused targets, kept on disk."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
from monai.transforms import Compose
from tqdm import tqdm

from oct_despeckle import __version__
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.distributed import agree, world
from oct_despeckle.errors import InputError, check_number, root_cause
from oct_despeckle.files.atomic import staged
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.inference.transforms import LoadImageVolumed
from oct_despeckle.intensity.noise import volume_noise
from oct_despeckle.intensity.scale import fit_scale, sample_scans
from oct_despeckle.training.targets import masking

log = logging.getLogger(__name__)

#: Scans fused at a time. The ends of a block have fewer neighbours, so a block is well over twice the radius.
BLOCK = 32
SMALLEST_SCAN = 96


@dataclass(frozen=True)
class Block:
    """Consecutive scans in a file of (raw or fused, scans, rows, columns), and those of them that could be fused."""

    path: Path
    usable: tuple[int, ...]
    sigma: float
    masking: float  # the white noise that would hide a small lesion as well as this speckle does

    def open(self) -> Floats:
        return np.load(self.path, mmap_mode="r")


def _spans(scans: int, allowance: int | None) -> list[slice]:
    """Blocks spread evenly through a volume, of about `allowance` scans in all."""
    wanted = min(scans, allowance or scans)
    count = -(-wanted // BLOCK)
    starts = np.linspace(0, scans, count + 1).astype(int)
    length = -(-wanted // count)
    margins = np.maximum(np.diff(starts) - length, 0) // 2
    return [slice(a + m, min(a + m + length, b)) for a, b, m in zip(starts, starts[1:], margins, strict=False)]


class FusedScans:
    """Loads, registers and fuses up to `scan_limit` scans from `dataset_dir`, spread over its volumes.

    With `hold_out`, every fourth volume is kept for validation; from a single volume, scans at one end are, apart from
    the rest by twice the radius. Fused blocks are cached by their content and settings.
    """

    def __init__(
        self,
        *,
        dataset_dir: str | Path | None,
        load: LoadImageVolumed,
        preprocessing: Compose,
        radius: int,
        scan_limit: int | None,
        hold_out: bool,
        cache_dir: str | Path,
    ) -> None:
        self.training: list[Block] = []
        self.held_out: list[Block] = []
        self.identity: list[str] = []
        self.amount = {"volumes": 0, "scans": 0}
        if dataset_dir is None:  # the zoo's checks build the workflow without any data
            return
        if scan_limit is not None:
            check_number("scan_limit", scan_limit, 8, 10**9)
        self.root, self.load, self.preprocessing = Path(str(dataset_dir)).expanduser(), load, preprocessing
        self.cache, self.radius = Path(cache_dir), radius
        if world()[0]:
            agree(0)  # the first rank fills the cache
        volumes = [blocks for blocks in self._volumes(scan_limit) if blocks]
        if not world()[0]:
            agree(0)
        if not volumes:
            raise InputError(
                f"{self.root}: no scans have usable neighbours; training needs volumes of closely spaced or repeated "
                f"B-scans, at least {SMALLEST_SCAN} pixels a side"
            )
        self.training, self.held_out = self._split(volumes) if hold_out else (list(chain(*volumes)), [])
        self.identity = [block.path.name for blocks in volumes for block in blocks]
        scans = [sum(len(block.usable) for block in blocks) for blocks in (self.training, self.held_out)]
        self.amount = {"volumes": len(volumes), "scans": sum(scans)}
        log.info("Training on %d fused scans, with %d held out", *scans)

    def _volumes(self, scan_limit: int | None) -> Iterator[list[Block]]:
        sources = discover(self.root)
        order = np.random.default_rng(0).permutation(len(sources))  # a limit must not favour the first device
        left, failures = scan_limit, []
        for done, index in enumerate(tqdm(order, desc="Fusing", unit="volume", leave=False, disable=None)):
            if left is not None and left <= 0:
                break
            try:
                volumes = self.load.read(sources[index])
            except InputError as error:
                failures.append(error)
                if len(failures) == len(sources):
                    raise failures[0] from None
                if not isinstance(error, NotBScans):
                    log.warning("Left out %s", error)
                continue
            for volume in volumes:
                scans = volume.scans[0] if "s" in volume.axes else volume.scans[:, 0]
                if len(scans) > 1 and min(scans.shape[1:]) >= SMALLEST_SCAN:
                    allowance = left and max(left // (len(sources) - done), 4 * self.radius)
                    blocks = [self._block(scans, span) for span in _spans(len(scans), allowance)]
                    left = left and left - sum(len(block.usable) for block in blocks)
                    yield [block for block in blocks if block.usable]

    def _block(self, volume: Array, span: slice) -> Block:
        settings = [(type(step).__name__, vars(step)) for step in self.preprocessing.transforms]
        digest = hashlib.sha256(repr((settings, fit_scale(volume), volume[span].shape)).encode())
        digest.update(np.ascontiguousarray(volume[span]).data)
        path = self.cache / __version__ / f"{digest.hexdigest()[:24]}.npy"
        if not (path.is_file() and path.with_suffix(".json").is_file()):
            try:
                fused = self.preprocessing({"volume": volume, "span": span})
            except RuntimeError as error:
                raise root_cause(error) from None
            usable = [index for index, warps in enumerate(fused["warps"]) if warps]
            with staged(path) as stage:
                np.save(stage, np.stack([fused["image"], fused["label"]]).astype(np.float16))
                middle = usable[len(usable) // 2] if usable else 0
                facts = {
                    "usable": usable,
                    "sigma": volume_noise(sample_scans(fused["image"])),
                    "masking": masking(fused["image"][middle] - fused["label"][middle]),
                }
                stage.with_suffix(".json").write_text(json.dumps(facts))
        facts = json.loads(path.with_suffix(".json").read_bytes())
        return Block(path, tuple(facts["usable"]) if facts["sigma"] else (), facts["sigma"], facts["masking"])

    def _split(self, volumes: list[list[Block]]) -> tuple[list[Block], list[Block]]:
        if len(volumes) > 1:
            return [block for n, blocks in enumerate(volumes) if n % 4 for block in blocks], list(chain(*volumes[::4]))
        *others, last = volumes[0]
        if others:  # blocks are fused apart, so they share no scan; the gap keeps their anatomy apart too
            far = tuple(index for index in last.usable if index >= 2 * self.radius) or last.usable[-1:]
            return others, [replace(last, usable=far)]
        first_held = last.usable[-max(1, len(last.usable) // 5)]
        training = tuple(index for index in last.usable if index < first_held - 2 * self.radius)
        if not training:
            raise InputError(f"{self.root}: too few scans to hold some out; give {2 * self.radius + 2} or two volumes")
        held = tuple(index for index in last.usable if index >= first_held)
        return [replace(last, usable=training)], [replace(last, usable=held)]
