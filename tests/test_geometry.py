"""`read` and `write`: spacing, repeats and display levels, through every format."""

from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from helpers import save_dicom, save_folder, save_nifti, table, visible_files
from oct_despeckle import InputError
from oct_despeckle.files.display import displayed
from oct_despeckle.files.public import read, write
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.repeats import combined
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume

SPACING = (0.05, 0.004, 0.012)
WITH_SPACING = [".nii", ".nrrd", ".nhdr", ".mha", ".mhd", ".tif", ".ome.tif", ".dcm"]


@pytest.mark.parametrize("suffix", WITH_SPACING)
@pytest.mark.parametrize("known", [(None, None, None), (None, 0.004, 0.012), SPACING])
def test_an_unknown_spacing_stays_unknown_until_the_user_gives_one(small, tmp_path, suffix, known):
    write(tmp_path / f"a{suffix}", Volume(small, "sdw", spacing=known))
    write(tmp_path / f"b{suffix}", read(tmp_path / f"a{suffix}"))
    assert read(tmp_path / f"b{suffix}").spacing == pytest.approx(known)
    write(tmp_path / f"c{suffix}", read(tmp_path / f"b{suffix}", spacing=SPACING))
    result = read(tmp_path / f"c{suffix}")
    assert (result.spacing, result.notes) == (pytest.approx(SPACING, rel=1e-5), ())
    assert np.array_equal(result.array, small)


def test_a_spacing_that_the_output_cannot_hold_is_reported(small, tmp_path, cli):
    save_folder(tmp_path / "in/a", small)
    save_nifti(tmp_path / "in/b.nii", small)
    cli("denoise", tmp_path / "in", tmp_path / "out", "--t", 0, "--spacing", *SPACING)
    notes = {row["input"]: row["notes"] for row in table(tmp_path / "out")}
    assert notes == {"./a/1.png": "'--spacing does nothing: .png holds none, unlike .nii or .tif", "./b.nii": ""}


def test_other_tools_are_told_that_a_spacing_is_unknown(small, tmp_path):
    for suffix in (".nii", ".nrrd", ".tif", ".dcm"):
        write(tmp_path / f"a{suffix}", Volume(small, "sdw", spacing=(None, 0.004, 0.012)))
    assert nibabel.load(tmp_path / "a.nii").header.get_xyzt_units()[0] == "unknown"
    assert b"spacings: 0.012 0.004 nan\n" in (tmp_path / "a.nrrd").read_bytes()
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert "PhysicalSizeY" in file.ome_metadata and "PhysicalSizeZ" not in file.ome_metadata
    measures = pydicom.dcmread(tmp_path / "a.dcm").SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert measures.dir() == ["PixelSpacing"]


def test_a_stated_spacing_beats_the_users_and_a_senseless_one_is_refused(small, tmp_path):
    volume = read(save_dicom(tmp_path / "a.dcm", small), spacing=(0.05, 0.008, 0.012))
    assert volume.spacing == pytest.approx(SPACING)
    assert volume.notes == ("--spacing is passed over in depth: the file states 0.004 mm",)
    for spacing in ((1, 2), (0, 1, 1), (1, float("nan"), 1), "123"):
        with pytest.raises(InputError, match="spacing must be three"):
            read(tmp_path / "a.dcm", spacing=spacing)


@pytest.mark.parametrize("target", ["b.nii", "b.nrrd"])
def test_an_array_is_read_in_the_packages_order_and_written_back_in_place(small, tmp_path, target):
    affine = np.array([[0, 0.004, 0, 5], [-0.012, 0, 0, -3], [0, 0, 0.05, 2], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(small.T, affine), tmp_path / "a.nii")
    volume = read(str(tmp_path / "a.nii"))
    assert np.array_equal(volume.array, small)
    assert volume.spacing == pytest.approx(SPACING)
    write(tmp_path / target, replace(volume, array=volume.array / np.float32(4)))
    before, after = (sitk.ReadImage(tmp_path / name) for name in ("a.nii", target))
    assert np.array_equal(sitk.GetArrayFromImage(after), small / 4)
    for get in ("GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(after, get)() == pytest.approx(getattr(before, get)(), abs=1e-6)


def test_write_replaces_no_file_unasked_and_never_its_input(small, tmp_path):
    volume = read(save_folder(tmp_path / "in", small))
    write(tmp_path / "new/a.tif", volume)
    refused = {"new/a.tif": "already exists", "in/1.png": "never overwritten", "a.gif": "ends in", "a.vol": "only be"}
    for name, cause in refused.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            write(tmp_path / name, volume, overwrite=name == "in/1.png")
    write(tmp_path / "new/a.tif", replace(volume, array=~small), overwrite=True)
    assert np.array_equal(tifffile.imread(tmp_path / "new/a.tif"), ~small)
    assert len(visible_files(tmp_path)) == len(small) + 1


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".tif", ".dcm", ".npy"])
def test_consecutive_frames_become_repeats_and_go_back_flat_or_combined(small, tmp_path, suffix):
    source = tmp_path / f"in{suffix}"
    write(source, Volume(small, "sdw", spacing=SPACING))
    (volume,) = read_volumes([source], repeat_count=3)
    assert np.array_equal(volume.scans, small.reshape(2, 3, 80, 48).swapaxes(0, 1))
    write(tmp_path / f"each{suffix}", volume.with_scans(~volume.scans))
    write(tmp_path / f"mean{suffix}", combined(volume, volume.scans[1]))
    each, mean = read(tmp_path / f"each{suffix}"), read(tmp_path / f"mean{suffix}")
    assert np.array_equal(each.array, ~small)
    assert np.array_equal(mean.array, small[1::3])
    if suffix != ".npy":
        assert (each.spacing[0], *mean.spacing) == pytest.approx((0.05, 0.15, 0.004, 0.012), rel=1e-5)
    with pytest.raises(InputError, match=f"in{suffix}: --repeat-count 4 does not divide its 6 scans"):
        read_volumes([source], repeat_count=4)


@pytest.mark.parametrize("count", [2, 6])
def test_a_folder_of_repeats_gives_a_picture_for_each_place(small, tmp_path, count):
    (volume,) = read_volumes(sorted(save_folder(tmp_path / "in", small).iterdir()), repeat_count=count)
    targets = [tmp_path / f"{place}.png" for place in range(6 // count)]
    write_volume(targets, combined(volume, volume.scans[-1]))
    assert np.array_equal([Image.open(path) for path in targets], small[count - 1 :: count])


def test_linear_data_is_displayed_through_a_log_window(small, tmp_path):
    linear = (10 ** (small / 50)).astype(np.float32)
    linear[0, 0, :3] = np.nan, -9999, 1e9
    write(tmp_path / "a.nii", displayed(read(save_nifti(tmp_path / "linear.nii", linear)), linear=True))
    shown = read(tmp_path / "a.nii").array
    assert (shown.dtype, shown[0, 0, :3].tolist()) == (np.uint8, [0, 0, 255])
    assert np.corrcoef(shown[1:].ravel(), small[1:].ravel())[0, 1] > 0.99
    assert np.array_equal(displayed(Volume(small, "sdw"), linear=False).array, small)


def test_a_given_spacing_keeps_the_place_and_direction_of_a_file_without_one(small, tmp_path):
    turned = np.array([[0, 1, 0, 5], [-1, 0, 0, -3], [0, 0, 1, 2], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(small.T, turned), tmp_path / "a.nii")
    write(tmp_path / "b.nii", read(tmp_path / "a.nii", spacing=SPACING))
    assert np.allclose(nibabel.load(tmp_path / "b.nii").affine, turned * [*SPACING[::-1], 1])


def test_a_cropped_volume_is_written_or_refused_in_one_line(small, tmp_path):
    Image.fromarray(small[0]).convert("RGBA").save(tmp_path / "a.png")
    write(tmp_path / "b.png", replace(read(tmp_path / "a.png"), array=small[0, 9:]))
    assert np.array_equal(Image.open(tmp_path / "b.png"), small[0, 9:])
    with pytest.raises(InputError, match="describes 6 scans, not 4"):
        write(tmp_path / "b.dcm", replace(read(save_dicom(tmp_path / "a.dcm", small)), array=small[:4]))


def test_a_nifti_in_microns_is_placed_in_millimetres(small, tmp_path):
    image = nibabel.Nifti1Image(small.T, np.diag([12, 4, 50, 1]) + 2000 * np.eye(4, k=3))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii")
    write(tmp_path / "b.mha", read(tmp_path / "a.nii"))
    result = sitk.ReadImage(tmp_path / "b.mha")
    assert (*result.GetSpacing(), result.GetOrigin()[0]) == pytest.approx((0.012, 0.004, 0.05, -2))


def test_the_spacing_of_a_sideways_tiff_turns_with_it(small, tmp_path):
    turned = {"resolution": (2500, 1000), "resolutionunit": "CENTIMETER", "extratags": [(274, "H", 1, 5)]}
    tifffile.imwrite(tmp_path / "a.tif", small[0].T, **turned)
    assert read(tmp_path / "a.tif").spacing == pytest.approx((0.004, 0.01))


def test_each_combined_place_keeps_its_first_frames_header(small, tmp_path):
    paths = [save_dicom(tmp_path / f"{number}.dcm", scan, number=number) for number, scan in enumerate(small, 1)]
    (volume,) = read_volumes(paths, repeat_count=3)
    targets = [tmp_path / "out/a.dcm", tmp_path / "out/b.dcm"]
    write_volume(targets, combined(volume, volume.scans[0]))
    assert [pydicom.dcmread(path).InstanceNumber for path in targets] == [1, 4]
