"""The one error that users see."""

import sys
from numbers import Integral, Real
from pathlib import Path
from types import TracebackType


class InputError(ValueError):
    """A file, folder or setting that cannot be used. The message is one line, and names it and the cause."""


#: What can go wrong without a bug.
EXPECTED = (InputError, OSError, MemoryError)


def one_line(error: BaseException) -> str:
    """The first line of another library's error, for use inside our own."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def printable(text: object) -> str:
    """A file's name must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(text))


def root_cause(error: BaseException) -> BaseException:
    """MONAI wraps what a component or transform raises; this finds our error, or the system's, inside.

    Failing that, it is what the transform itself raised.
    """
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, EXPECTED):
            return cause
        if cause is error and str(error).startswith("applying transform") and error.__cause__:
            error = error.__cause__
        cause = cause.__cause__
    return error


def print_error(error: BaseException) -> None:
    name = getattr(error, "filename", None)
    print(printable(f"oct-despeckle: error: {f'{name}: ' if name else ''}{one_line(error)}"), file=sys.stderr)


def user_path(text: object) -> Path:
    """A path as a user gave it, with ~ expanded unless a file really has that name."""
    path = Path(str(text))
    try:
        return path.expanduser()
    except RuntimeError as error:
        if Path(path.parts[0]).exists():
            return path.absolute()
        raise InputError(f"{path}: there is no user called {path.parts[0][1:]}") from error


def report_plainly() -> None:
    """Under `python -m monai.bundle`, end on bad input with one line, as the command does, and no traceback."""

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(cause := root_cause(error), EXPECTED):
            print_error(cause)
        else:
            sys.__excepthook__(kind, error, traceback)

    if getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle":
        sys.excepthook = hook


def check_number(name: str, value: object, low: float, high: float, *, also: str = "") -> None:
    """`value` must lie from `low` to `high`, and be whole if `low` is an int."""
    kind, words = (Integral, "a whole number") if isinstance(low, int) else (Real, "a number")
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= float(value) <= high:
        raise InputError(f"{name} must be {also and also + ' or '}{words} from {low} to {high}, not {value!r}")
