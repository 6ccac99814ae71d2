"""Which axis is depth, which runs along a B-scan, and which counts the scans."""

from dataclasses import replace

from oct_despeckle.errors import InputError
from oct_despeckle.files.guessing import Guess, guess_axes
from oct_despeckle.files.registry import PAGED
from oct_despeckle.files.volume import ORDER, Volume

HINT = "give --axes, one letter an axis in the file's order: s scans, d depth, w width, r repeats (such as wds)"


def parse_axes(text: str) -> str:
    axes = "".join(letter for letter in str(text).lower() if letter not in ", ")
    if "".join(sorted(axes)) not in ("dw", "dsw", "drw", "drsw"):
        raise InputError(f"axes cannot be {text!r}; {HINT}")
    return axes


def _fitted(flag: str, count: int) -> str:
    """The flag less its repeats and then its scans, for an array with fewer axes; "" if the array has more."""
    for letter in "rs":
        flag = flag if len(flag) <= count else flag.replace(letter, "")
    return flag if len(flag) == count else ""


def _same_scans(axes: str, other: str) -> bool:
    """Whether both put depth and width in the same places, and so differ at most in what they call repeats."""
    return all(axes.find(letter) == other.find(letter) for letter in "dw")


def _guess(volume: Volume) -> Guess:
    return Guess(volume.usual_axes, True) if volume.panel else guess_axes(volume.array, volume.usual_axes)


def _guessed(volume: Volume) -> Volume:
    guess, usual, array = _guess(volume), volume.usual_axes, volume.array
    if not guess.axes and not (array == array.flat[0]).all():  # a constant image passes through either way
        raise InputError(f"cannot tell the axes of shape {array.shape} apart; {HINT}")
    volume = replace(volume, axes=guess.axes or ORDER[-array.ndim :])
    if guess.is_thin:
        return volume.doubting(f"the axes were taken as the usual {usual}, which its layers put in doubt; give --axes")
    if usual and not _same_scans(volume.axes, usual):
        return volume.noting(f"its layers show the axes {volume.axes}, not the usual {usual}")
    return volume


def _flagged(volume: Volume, flag: str) -> Volume:
    """The user's axes hold, unless the file is made of pictures whose own layers confirm that they are upright."""
    axes, usual = _fitted(flag, volume.array.ndim), volume.usual_axes
    if not axes:
        return _guessed(volume).noting(f"--axes {flag} is passed over: it has {volume.array.ndim} axes")
    guess = _guess(volume)
    shown, agrees_with_custom = guess.axes if guess.is_shown else "", usual and _same_scans(axes, usual)
    is_for_stacks = volume.array.ndim == 2 and axes != flag
    if volume.format in PAGED and not agrees_with_custom and (is_for_stacks or shown == usual):
        return _guessed(volume).noting(f"--axes {flag} is passed over: each of its pictures is a B-scan")
    volume = replace(volume, axes=axes)
    if shown and not _same_scans(axes, shown):
        return volume.doubting(f"--axes {flag} is followed, but its layers show {shown}")
    if usual and not (shown or agrees_with_custom):
        return volume.noting(f"--axes {flag} is followed, in place of the usual {usual}")
    return volume


def orient(volume: Volume, axes: str | None) -> Volume:
    """The volume with its axes named: by its format, or else by the user, or else from its data."""
    if not axes:
        return volume if volume.axes else _guessed(volume)
    flag = parse_axes(axes)
    if not volume.axes:
        return _flagged(volume, flag)
    fitted = _fitted(flag, volume.array.ndim)
    if fitted != volume.axes and _same_scans(fitted, volume.axes):  # no format says that its frames are not repeats
        return replace(volume, axes=fitted, spacing=(None, *volume.spacing[1:]))
    return volume.noting(f"--axes {flag} is passed over: the file states {volume.axes}")
