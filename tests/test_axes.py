"""Which axis is which, over a seeded family of devices and file forms, and what `--axes` may change."""

import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image

from helpers import save_dicom, save_folder, save_nifti
from oct_despeckle import InputError
from oct_despeckle.files.axes import orient
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate


def under(scans, value, rows):
    return np.pad(scans.astype(np.float32), ((0, 0), (rows, 0), (0, 0)), constant_values=value)


def beside(scans, value, columns):
    return np.pad(scans.astype(np.float32), ((0, 0), (0, 0), (columns, 0)), constant_values=value)


FORMS = {
    "as shown": lambda scans: scans,
    "linear": lambda scans: 10 ** (scans / np.float32(60)),
    "clipped": lambda scans: np.maximum(scans, np.percentile(scans, 40)),
    "under a white bar": lambda scans: under(scans, 4095, 6),
    "beside a fill value": lambda scans: beside(scans, -9999, 12),
    "beside invalid pixels": lambda scans: beside(scans, np.nan, 9),
    "half blank": lambda scans: scans * (np.arange(len(scans)) >= len(scans) // 2)[:, None, None],
    "fading": lambda scans: scans * np.linspace(0.6, 1, len(scans), dtype=np.float32)[:, None, None],
}


def device(seed):
    rng = np.random.default_rng(seed)
    return simulate(
        (int(rng.choice([3, 7, 19, 33, 48])), int(rng.integers(64, 160)), int(rng.integers(40, 110))),
        seed=seed,
        region=("fovea", "nerve_head")[seed % 2],
        snr_db=rng.uniform(12, 30),
        speckle=Speckle(looks=int(rng.choice([1, 1, 4, 16]))),
        spacing_um=rng.choice([12, 47, 100]),
        motion_px=rng.choice([0, 0.5, 1.5, 3]),
    ).noisy


ORDERS = ["".join(order) for order in itertools.permutations("sdw")]


def stored(scans, order, usual=""):
    return Volume(scans.transpose(["sdw".index(letter) for letter in order]), usual_axes=usual)


def oriented(volume):
    try:
        return orient(volume, None)
    except InputError as error:
        assert "give --axes" in str(error)
        return None


@pytest.fixture(scope="module")
def family():
    """Each device in each form, with one of the six orders."""
    rng = np.random.default_rng(0)
    devices = [device(seed) for seed in range(100, 112)]
    return [(form(scans), rng.choice(ORDERS)) for scans in devices for form in FORMS.values()]


def test_axes_are_right_or_refused_and_mostly_right(family):
    found = [(oriented(stored(scans, order)), order) for scans, order in family]
    assert all(volume.axes == order for volume, order in found if volume)
    assert sum(volume is not None for volume, _ in found) > 0.8 * len(family)


def test_a_formats_custom_is_kept_when_right_and_never_hides_a_wrong_depth(family):
    for scans, order in family:
        assert orient(stored(scans, "sdw", "sdw"), None).axes == "sdw"
        volume = oriented(stored(scans, order, "sdw"))
        assert not volume or volume.doubts or volume.axes.index("d") == order.index("d")


def test_an_upright_picture_is_never_turned_and_a_sideways_one_never_passes_in_silence(family):
    for scans, _ in family:
        assert orient(Volume(scans[-1], usual_axes="dw"), None).axes == "dw"
        sideways = orient(Volume(scans[-1].T, usual_axes="dw"), None)
        assert sideways.axes == "wd" or sideways.doubts


def test_a_flag_meant_for_nifti_passes_over_pictures_and_dicom_and_says_so(small, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", small)
    folder = sorted(save_folder(tmp_path / "folder", small).iterdir())
    for paths in ([tmp_path / "a.tif"], folder, folder[:1], [save_dicom(tmp_path / "a.dcm", small)]):
        (volume,) = read_volumes(paths, "wds")
        assert np.array_equal(volume.scans[0, 0], small[0])
        assert "--axes wds is passed over" in volume.notes[0]
    (volume,) = read_volumes([save_nifti(tmp_path / "a.nii", small)], "wds")
    assert (volume.axes, volume.notes, volume.doubts) == ("wds", (), ())


def test_a_flag_still_names_the_axes_of_a_resliced_stack(small, rng, tmp_path):
    tifffile.imwrite(tmp_path / "enface.tif", small.swapaxes(0, 1))
    assert np.array_equal(read_volumes([tmp_path / "enface.tif"], "dsw")[0].scans[0], small)
    Image.fromarray(rng.integers(0, 255, (40, 50), np.uint8)).save(tmp_path / "noise.png")
    (volume,) = read_volumes([tmp_path / "noise.png"], "wd")
    assert (volume.axes, volume.notes) == ("wd", ("--axes wd is followed, in place of the usual dw",))


def test_a_flag_with_too_few_axes_is_passed_over(small, tmp_path):
    np.save(tmp_path / "a.npy", np.stack([small, small]))
    (volume,) = read_volumes([tmp_path / "a.npy"], "sdw")
    assert (volume.axes, volume.notes) == ("rsdw", ("--axes sdw is passed over: it has 4 axes",))


def test_a_flag_that_contradicts_the_layers_is_followed_and_doubted(small, tmp_path):
    np.save(tmp_path / "a.npy", small)
    (volume,) = read_volumes([tmp_path / "a.npy"], "swd")
    assert (volume.axes, volume.doubts) == ("swd", ("--axes swd is followed, but its layers show sdw",))


def test_a_flag_may_say_that_stated_frames_are_repeats(small, tmp_path):
    assert read_volumes([save_dicom(tmp_path / "a.dcm", small)], "rdw")[0].scans.shape == (6, 1, 80, 48)


def test_the_eyes_motion_tells_the_axes_of_a_volume_with_more_scans_than_columns():
    scans = simulate((56, 96, 40), motion_px=3).noisy
    assert [orient(stored(scans, order), None).axes for order in ("sdw", "wds")] == ["sdw", "wds"]


def test_a_few_scans_are_never_taken_for_the_width(eye):
    assert orient(Volume(eye.noisy[:5], usual_axes="wds"), None).axes == "sdw"


@pytest.mark.parametrize("seed", range(6))
def test_a_still_and_nearly_square_volume_is_refused_and_not_swapped(seed):
    scans = simulate((50 + 2 * seed, 64, 36), seed=seed, motion_px=0).noisy
    assert oriented(stored(scans, "wds")) is None
    assert orient(stored(scans, "sdw", "sdw"), None).axes == "sdw"


@pytest.mark.parametrize("start", range(0, 350, 50))
def test_a_motion_corrected_volume_is_neither_doubted_nor_swapped(real_data, start):
    scans = read_volumes(sorted((real_data / "octa500").iterdir()))[0].array[:, 150:450]
    assert oriented(stored(scans[..., start : start + 100], "wds")).axes == "wds"
    square = scans[..., start : start + len(scans)]
    volume = orient(stored(square, "sdw", "sdw"), None)
    assert (volume.axes, volume.doubts) == ("sdw", ())
    volume = oriented(stored(square, "wds"))
    assert not volume or volume.axes == "wds"


def test_a_dense_volume_that_is_smoother_across_scans_than_along_them_is_read_by_its_shape(real_data):
    scans = read_volumes(sorted((real_data / "octa500").iterdir()))[0].array[:, 70:570]
    scans = np.pad(scans, ((0, 48), (0, 0), (0, 112)), "symmetric")
    for shift in range(3):
        assert oriented(stored(np.roll(scans, shift, axis=2), "wds")).axes == "wds"
