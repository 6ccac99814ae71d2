"""The bundle's configs, for the doors that do not come through `python -m monai.bundle`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

from oct_despeckle.errors import InputError, root_cause
from oct_despeckle.locations import BUNDLE_ROOT, CONFIGS

#: A parser's own would index all of MONAI again for every call.
LOCATOR = ComponentLocator()


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise our own error, not MONAI's wrapping of it."""
    try:
        yield
    except RuntimeError as error:
        cause = root_cause(error)
        raise cause from cause.__cause__


def parse(names: Sequence[str], /, **overrides: Any) -> ConfigParser:
    """The named configs, each laid over the last, with `overrides` on top.

    MONAI runs a string that starts with $ and follows one that starts with @ or %, so paths come as `Path`.
    """
    parser = ConfigParser()
    parser.locator = LOCATOR
    parser.read_config([CONFIGS / f"{name}.json" for name in names])
    for key, value in {"bundle_root": BUNDLE_ROOT, **overrides}.items():
        if key not in parser:
            raise InputError(f"there is no setting called {key}")
        if isinstance(value, str) and value.startswith(("$", "@", "%")):
            raise InputError(f"{key} cannot be {value!r}")
        parser[key] = value
    return parser


def build(names: Sequence[str], ids: Sequence[str], /, **overrides: Any) -> list[Any]:
    """The components with these ids."""
    parser = parse(names, **overrides)
    with plain_errors():
        return [parser.get_parsed_content(component) for component in ids]


def run(names: Sequence[str], /, **overrides: Any) -> None:
    """What `python -m monai.bundle run` does, less its messages and its first step, which finds this package."""
    config = parse(names)
    stages = ("initialize", config["run"].removeprefix("@"), "finalize")
    build(names, [f"{stage}::{step}" for stage in stages for step in range(len(config[stage]))][1:], **overrides)
