"""The model card and the bundle's metadata for a model, from what its `model.json` records of its training."""

import json
import re
from typing import Any

from oct_despeckle.diffusion.model import Model, load_model
from oct_despeckle.diffusion.needs import needs_of
from oct_despeckle.locations import BUNDLE_ROOT, CONFIGS, SHIPPED_MODEL

RETRAINED = "> These weights were trained by the person who shared them. They are not oct-despeckle's own.\n"
#: A figure is quoted to this many decimals.
DECIMALS = 3


def is_shipped(model: Model) -> bool:
    return model.sha256 == load_model(SHIPPED_MODEL).sha256


def _part(record: dict[str, Any], key: str) -> dict[str, Any]:
    return part if isinstance(part := record.get(key), dict) else {}


def _training(model: Model) -> dict[str, Any]:
    return model.training if isinstance(model.training, dict) else {}


def _quoted(value: Any) -> str:
    """`model.json` may come from anyone, so its values become code spans, which Markdown shows as they are."""
    text = value if isinstance(value, str) else json.dumps(round(value, DECIMALS) if _is_figure(value) else value)
    return "`" + re.sub(r"[`|\s]+", " ", text) + "`"


def _is_figure(value: Any) -> bool:
    """A small setting, such as a learning rate, would lose its digits by rounding."""
    return isinstance(value, float) and abs(value) >= 0.1


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_quoted(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _data_source(training: dict[str, Any]) -> str:
    """Only a record that says so may claim simulation."""
    if training.get("data") == "simulated":
        return "Simulated retinas and devices, made by this bundle"
    volumes, scans = training.get("volumes"), training.get("scans")
    known = isinstance(volumes, int) and isinstance(scans, int)
    amount = f"{scans} B-scans in {volumes} volume{'s' * (volumes != 1)}" if known else "An unrecorded number of scans"
    return f"{amount}, from the person who trained this model. They may be patient data"


def _origin(training: dict[str, Any]) -> str:
    if "parent_sha256" not in training:
        return "The weights that training started from were not recorded."
    if not (parent := training["parent_sha256"]):
        return "Training started from random weights."
    if parent == load_model(SHIPPED_MODEL).sha256:
        return f"Training started from oct-despeckle's own weights, with the hash {_quoted(parent)}."
    return f"Training started from the model with the hash {_quoted(parent)}, whose data is not described here."


def _model_section(model: Model) -> str:
    needs, count = needs_of(model.network), sum(parameter.numel() for parameter in model.network.parameters())
    context = f" and up to {needs.neighbours} aligned neighbours" if needs.neighbours else ""
    target = "x₀" if model.scheduler.prediction_type == "sample" else "the noise"
    return (
        f"A `{type(model.network).__name__}` of {count / 1e6:.1f} million weights, under a `DDPMScheduler` with "
        f"T = {model.scheduler.num_train_timesteps} and {model.noise} noise. It takes a scan{context}, in [-1, 1], "
        f"and predicts {target}{' and its standard error' * needs.states_error}. `models/model.json` has its settings."
    )


def _training_section(training: dict[str, Any]) -> str:
    settings = _part(training, "settings") | {key: training[key] for key in ["steps"] if key in training}
    text = f"{_data_source(training)}. {_origin(training)}"
    return f"{text}\n\n{_table(['Setting', 'Value'], [list(row) for row in settings.items()])}" if settings else text


def _performance_section(training: dict[str, Any]) -> str:
    initial, final = (_part(_part(training, "validation"), stage) for stage in ("initial", "final"))
    if not final:
        return "No figures were recorded for these weights."
    rows = [[name, initial.get(name, "not recorded"), value] for name, value in final.items()]
    return "Training's own validation. It is no independent test, and no comparison with other methods.\n\n" + _table(
        ["Figure", "Before training", "These weights"], rows
    )


def model_card(model: Model) -> str:
    """The shipped card, with those sections rewritten that describe its weights."""
    card = (BUNDLE_ROOT / "docs/README.md").read_text(encoding="utf-8")
    if is_shipped(model):
        return card
    introduction, *parts = re.split(r"(?m)^## (.*)\n", card)
    sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {
        "Model": _model_section(model),
        "Training data": _training_section(_training(model)),
        "Performance": _performance_section(_training(model)),
    }
    return introduction + RETRAINED + "".join(f"\n## {title}\n\n{text.strip()}\n" for title, text in sections.items())


def bundle_metadata(model: Model) -> dict[str, Any]:
    metadata = json.loads((CONFIGS / "metadata.json").read_bytes())
    if not needs_of(model.network).states_error:
        output = metadata["network_data_format"]["outputs"]["pred"]
        output |= {"num_channels": 1, "channel_def": {"0": output["channel_def"]["0"]}}
    if not is_shipped(model):
        training = _training(model)
        metadata |= {"data_source": _data_source(training), "training": training}
        if figures := _part(_part(training, "validation"), "final"):
            metadata["eval_metrics"] = figures
    return metadata
