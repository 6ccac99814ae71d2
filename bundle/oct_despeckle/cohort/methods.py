"""A methods paragraph for a paper, from what a run really did."""

from collections import Counter
from statistics import median
from typing import Any

from oct_despeckle.cohort.table import Row

#: Ends the note on a volume whose repeats were combined.
COMBINED = "repeats of each scan were combined"
HEADING = "Methods, as run by oct-despeckle"
PAPER = (
    "Hu D, Tao YK, Oguz I. Unsupervised denoising of retinal OCT with diffusion probabilistic model. "
    "Medical Imaging 2022: Image Processing, SPIE 12032, 25-34, 2022."
)
MONAI = "Cardoso MJ, et al. MONAI: An open-source framework for deep learning in healthcare. arXiv:2211.02701, 2022."
SAMPLERS = {
    "ddim": "Song J, Meng C, Ermon S. Denoising diffusion implicit models. ICLR, 2021.",
    "ddpm": "Ho J, Jain A, Abbeel P. Denoising diffusion probabilistic models. NeurIPS, 2020.",
}


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _spread(values: list[float]) -> str:
    low, high = min(values), max(values)
    return f"{low:g}" if low == high else f"{median(values):g} in the median (range {low:g} to {high:g})"


def _distinct(rows: list[Row], key: str) -> str:
    return " and ".join(sorted({str(row[key]) for row in rows if row.get(key)}))


def _sampling(settings: dict[str, Any], done: list[Row]) -> str:
    sampler = "the ancestral DDPM sampler [3]"
    if settings["sampler"] == "ddim":
        sampler = f"DDIM [3] in {'one step' if settings['steps'] == 1 else f'up to {settings["steps"]} steps'}"
        sampler += f" (eta {settings['eta']:g})" if settings["eta"] else ""
    seed = f", with seed {settings['seed']}" if settings["sampler"] == "ddpm" or settings["eta"] else ""
    choice = "matched to each image's measured noise" if settings["t"] == "auto" else f"set to {settings['t']}"
    steps = _spread([row["t"] for row in done])
    return f"Sampling used {sampler}{seed}. The number of reverse steps t was {choice}, and came to {steps}."


def _treatment(settings: dict[str, Any], done: list[Row]) -> list[str]:
    sentences = []
    if linear := sum(row["linear"] for row in done):
        sentences.append(f"Linear intensity ({linear:,} of {len(done):,}) was despeckled in the log domain.")
    if used := [row["neighbours_used"] for row in done if row.get("neighbours_used")]:
        sentences.append(f"Aligned neighbouring B-scans served as context in {len(used):,} of {len(done):,}.")
    else:
        sentences.append("Each B-scan was treated without its neighbours.")
    if combined := sum(any(note.endswith(COMBINED) for note in row["notes"]) for row in done):
        sentences.append(f"In {combined:,}, repeated acquisitions were first registered and averaged.")
    if settings.get("display"):
        sentences.append("Results were saved on the display's grey scale.")
    if precision := _distinct(done, "precision"):
        sentences.append(f"The network ran in {precision}, with the {_distinct(done, 'engine')} engine.")
    return sentences


def methods_text(rows: list[Row], recipe: dict[str, Any], libraries: dict[str, str]) -> str:
    done, settings = [row for row in rows if "t" in row], recipe["settings"]
    if not done:
        return f"{HEADING}\n\nNothing was despeckled by the diffusion model.\n"
    states, volumes = Counter(row["state"] for row in rows), sum("s" in row["axes"] for row in done)
    kinds = ((volumes, "OCT volume"), (len(done) - volumes, "single B-scan"))
    sentences = [
        f"Speckle was reduced in {' and '.join(_some(*kind) for kind in kinds if kind[0])} with oct-despeckle "
        f"{recipe['version']} (model SHA-256 {str(recipe['model_sha256'])[:12]}), a denoising diffusion model that "
        f"builds on Hu et al. [1], in MONAI {libraries['monai']} [2] and PyTorch {libraries['torch']}.",
        _sampling(settings, done),
        *_treatment(settings, done),
        f"A check of what was removed marked {states['check']:,} of {_some(len(done), 'result')} for review.",
    ]
    if states["failed"]:
        sentences.append(f"{_some(states['failed'], 'further input')} could not be processed.")
    references = (f"[{n}] {text}" for n, text in enumerate((PAPER, MONAI, SAMPLERS[settings["sampler"]]), 1))
    return "\n".join([HEADING, "", " ".join(sentences), "", *references, ""])
