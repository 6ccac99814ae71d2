"""The one error that users see."""

from numbers import Integral, Real


class InputError(ValueError):
    """A file, folder or setting that cannot be used. The message is one line, and names it and the cause."""


def one_line(error: BaseException) -> str:
    """The first line of another library's error, for use inside our own."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def root_cause(error: BaseException) -> BaseException:
    """MONAI wraps what a component or transform raises; this finds our error, or the system's, inside."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, InputError | OSError | MemoryError):
            return cause
        cause = cause.__cause__
    return error


def check_number(name: str, value: object, low: float, high: float, *, also: str = "") -> None:
    """`value` must lie from `low` to `high`, and be whole if `low` is an int."""
    kind, words = (Integral, "a whole number") if isinstance(low, int) else (Real, "a number")
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= float(value) <= high:
        raise InputError(f"{name} must be {also and also + ' or '}{words} from {low} to {high}, not {value!r}")
