"""The `oct-despeckle` command's arguments. Each command's module, and torch with it, loads only once they are sound."""

import argparse
import gc
import json
import logging
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from oct_despeckle import __version__
from oct_despeckle.errors import EXPECTED, InputError, print_error, user_path
from oct_despeckle.locations import CONFIGS

AXES = "one letter for each of the file's axes: s scans, d depth, w width, r repeats (default: found for you)"
SCALE = "the grey scale of files that state none (default: found for you)"
SPACING = "millimetres between scans, in depth and in width, for files that state none"
DEVICE = "such as cpu or cuda:1 (default: a GPU if there is one)"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def step(text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not (text.isdecimal() and int(text) <= 100):
        raise argparse.ArgumentTypeError(f"must be auto or a whole number from 0 to 100, not {text!r}")
    return int(text)


def seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 to {2**32 - 1}, not {text!r}")
    return int(text)


def _expanded(value: object) -> object:
    if isinstance(value, list):
        return [_expanded(part) for part in value]
    return user_path(value) if isinstance(value, Path) else value


def _show_defaults(command: argparse.ArgumentParser, config: str) -> None:
    """Help texts take each default from the config, as {key}."""
    defaults = json.loads((CONFIGS / f"{config}.json").read_bytes())
    for action in command._actions:
        action.help = action.help and action.help.format_map(defaults)


def _add_guesses(command: argparse.ArgumentParser) -> None:
    """A refusal to guess names one of these, so every command that reads scans has them."""
    command.add_argument("--axes", help=AXES)
    command.add_argument("--scale", choices=("auto", "log", "linear"), help=SCALE)


def _add_reading(command: argparse.ArgumentParser) -> None:
    _add_guesses(command)
    command.add_argument("--repeat-count", type=int, metavar="N", help="so many consecutive frames show one place")


def _add_files(command: argparse.ArgumentParser) -> None:
    command.add_argument("dataset_dir", metavar="INPUT", type=Path, help="a file, a folder of B-scans, or a tree")
    command.add_argument("output_dir", metavar="OUTPUT", type=Path, help="a file, or a folder that will mirror INPUT")
    command.add_argument("--format", help="convert a folder's outputs, such as nii.gz, tif, png, dcm or vol")
    _add_reading(command)
    command.add_argument("--repeats", choices=("each", "combine"), help="what to do with repeated acquisitions")
    command.add_argument("--spacing", type=float, nargs=3, metavar=("S", "D", "W"), help=SPACING)
    command.add_argument("--overwrite", action="store_true", help="replace edited outputs, and files of other origin")


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", dest="model_dir", metavar="MODEL", type=Path, help="default: the shipped model")
    command.add_argument("--device", help=DEVICE)


def build_parser() -> Parser:
    """An option that is not given is left out, so that its default lives in one place: the config or the function."""
    parser = Parser(prog="oct-despeckle", description="Remove speckle from retinal OCT. For research, not diagnosis.")
    parser.allow_abbrev = False
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=text, description=text, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )

    command = add("denoise", "despeckle a scan, a volume or a whole tree of them")
    _add_files(command)
    _add_model(command)
    command.add_argument("--uncertainty", action="store_true", help="write each pixel's standard error too")
    command.add_argument("--display", action="store_true", help="write 8-bit grey levels, as the device shows them")
    command.add_argument("--names", action="store_true", help="show paths on the report's page")
    command.add_argument(
        "--t",
        type=step,
        metavar="auto|0..100",
        help="reverse steps: 0 changes nothing, fewer than auto leave grain (default: {t})",
    )
    command.add_argument("--sampler", choices=("ddim", "ddpm"), help="default: {sampler}")
    command.add_argument("--steps", type=int, help="network passes, for ddim (default: {steps})")
    command.add_argument("--eta", type=float, help="randomness from 0 to 1, for ddim (default: {eta})")
    command.add_argument("--no-context", dest="context", action="store_false", help="do not use neighbouring scans")
    command.add_argument("--seed", type=int, help="for the samplers that draw noise (default: {seed})")
    command.add_argument("--batch-size", type=int, help="scans in a network pass (default: to suit the device)")
    command.add_argument("--precision", choices=("auto", "float32", "bfloat16", "float16"), help="default: {precision}")
    _show_defaults(command, "inference")

    command = add("fuse", "average each scan with its registered neighbours, without a network")
    _add_files(command)
    command.add_argument("--radius", type=int, help="scans on each side (default: {radius})")
    command.add_argument(
        "--weights", choices=("patch", "joint", "mean"), help="joint is the paper's (default: {weights})"
    )
    command.add_argument("--registration", choices=("demons", "greedy"), help="default: {registration}")
    _show_defaults(command, "fuse")

    command = add("train", "adapt the model to your device, from raw volumes alone")
    command.add_argument("dataset_dir", metavar="DATA", type=Path, help="a volume or a tree of them")
    command.add_argument("output_dir", metavar="MODEL", type=Path, help="the folder for the new model")
    command.add_argument("--minutes", type=float, help="default: 10, and no limit for the paper's recipe")
    command.add_argument("--steps", type=int, help="stop after so many steps, for a repeatable result")
    command.add_argument("--recipe", choices=("adapt", "scratch", "paper"), help="default: adapt")
    command.add_argument(
        "--resume", type=Path, metavar="CHECKPOINT", help="continue one from other settings or release"
    )
    command.add_argument("--axes", help=AXES)
    command.add_argument("--seed", type=seed, help="default: 0")
    command.add_argument("--device", help=DEVICE)

    command = add("inspect", "list the volumes in a tree: shape, spacing, axes, noise and unreadable files")
    command.add_argument("source", metavar="INPUT", type=Path)
    _add_guesses(command)

    command = add("preview", "draw one scan at several t, above what each removed")
    command.add_argument("source", metavar="INPUT", type=Path, help="one volume or scan")
    command.add_argument("picture", metavar="PICTURE", type=Path, help="a .png file")
    command.add_argument("--t", dest="ts", type=step, nargs="+", metavar="T", help="default: around the automatic one")
    command.add_argument("--scan", type=int, help="which scan, from 1 (default: the middle one)")
    _add_guesses(command)
    command.add_argument("--overwrite", action="store_true", help="replace a file that is not an earlier preview")
    _add_model(command)

    command = add("evaluate", "score the raw scans, our result and other tools' outputs on your data")
    command.add_argument("dataset_dir", metavar="RAW", type=Path, help="a raw volume, or a tree of them")
    command.add_argument("others", metavar="OTHER", type=Path, nargs="*", help="another tool's output, mirroring RAW")
    command.add_argument("--reference", type=Path, help="clean scans or repeats, mirroring RAW, for PSNR and SSIM")
    command.add_argument("--output", dest="output_dir", type=Path, help="a folder for JSON, CSV and a picture")
    command.add_argument("--regions", type=Path, help="a JSON file of regions (default: found for you)")
    command.add_argument(
        "--data-range", type=float, help="default: 255 for 8 bits, and otherwise the reference's range"
    )
    command.add_argument("--by-subject", action="store_true", help="pair by RAW's top-level folders, not by volume")
    command.add_argument("--scans", type=int, help="how many of each volume to score (default: 5)")
    command.add_argument("--t", type=step, metavar="auto|0..100", help="default: auto")
    _add_reading(command)
    command.add_argument("--overwrite", action="store_true", help="replace earlier results")
    several = "repeat it to compare several; `shipped` is the default one"
    command.add_argument("--model", dest="model_dirs", metavar="MODEL", action="append", type=Path, help=several)
    command.add_argument("--device", help=DEVICE)

    command = add("simulate", "make a speckled retinal volume and its truth")
    command.add_argument("folder", metavar="OUTPUT", type=Path, help="the folder for noisy.nii.gz and truth.nii.gz")
    command.add_argument("--shape", type=int, nargs=3, metavar=("SCANS", "ROWS", "COLUMNS"), help="default: 32 384 512")
    command.add_argument("--region", choices=("fovea", "nerve_head"), help="default: fovea")
    command.add_argument("--diseases", nargs="+", metavar="NAME", help="drusen cysts detachment foci gaps atrophy")
    command.add_argument("--snr-db", type=float, help="from the noise floor to the RPE (default: 26)")
    command.add_argument("--looks", type=int, help="averaged acquisitions (default: 1)")
    command.add_argument("--spacing-um", type=float, help="between scans; 0 gives repeats (default: 12)")
    command.add_argument("--motion-px", type=float, help="eye motion from scan to scan (default: 1.5)")
    command.add_argument("--seed", type=int, help="default: 0")
    command.add_argument("--format", help="default: nii.gz; png gives folders of B-scans")
    command.add_argument("--overwrite", action="store_true", help="replace files of the same names")

    command = add(
        "export",
        "write a model as a bundle archive (.zip), ONNX (.onnx), a torch.export program (.pt2) or TorchScript (.ts)",
    )
    command.add_argument("path", metavar="OUTPUT", type=Path, help="its extension picks the kind")
    command.add_argument("--model", dest="model_dir", metavar="MODEL", type=Path, help="default: the shipped model")
    command.add_argument("--overwrite", action="store_true", help="replace a file of that name")
    return parser


def program() -> int:
    """`main` as a process of its own.

    Torch and MONAI bring a great many objects that never become garbage. Searching them for it, while they are imported
    and again on exit, would take a third of a small job's time.
    """
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        if "triton" not in sys.modules:  # which training and export import: it would list frozen objects as leaks
            gc.freeze()


def main(arguments: list[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("oct_despeckle").setLevel(logging.INFO)
    try:
        options = {name: _expanded(value) for name, value in options.items()}
        source = options.get("dataset_dir") or options.get("source")
        if isinstance(source, Path) and not source.exists():  # worth knowing before seconds of imports
            raise InputError(f"{source}: no such file or folder")
        import_module(f"oct_despeckle.commands.{options.pop('command')}").run(**options)
    except EXPECTED as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        print("oct-despeckle: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0
