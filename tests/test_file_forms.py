"""Files as other programs and people leave them: misnamed, complex, or with more in them than scans."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from helpers import load, save_nifti
from oct_despeckle import InputError, read, write
from oct_despeckle.files.reading import read_volumes


@pytest.mark.parametrize(("kind", "suffix"), [("PNG", "tif"), ("BMP", "tiff"), ("TIFF", "png"), ("TIFF", "jpg")])
def test_a_misnamed_picture_is_read_as_what_it_is(small, tmp_path, kind, suffix):
    for number, scan in enumerate(small):
        Image.fromarray(scan).save(tmp_path / f"{number}.{suffix}", kind)
    assert np.array_equal(read(tmp_path).array, small)
    write(tmp_path / "out/a.tif", read(tmp_path / f"0.{suffix}"))
    assert np.array_equal(tifffile.imread(tmp_path / "out/a.tif"), small[0])


@pytest.mark.parametrize(("kind", "suffix"), [("nii", "nii.gz"), ("nii.gz", "nii")])
def test_a_misnamed_nifti_is_read_as_what_it_is_and_written_as_it_is_named(small, tmp_path, kind, suffix):
    source = save_nifti(tmp_path / f"a.{kind}", small).rename(tmp_path / f"b.{suffix}")
    write(tmp_path / f"c.{suffix}", read(source))
    assert np.array_equal(nibabel.load(tmp_path / f"c.{suffix}").dataobj, small.T)


SAVERS = {
    "npy": np.save,
    "tif": tifffile.imwrite,
    "nii": save_nifti,
    "mat": lambda path, scans: savemat(path, {"field": scans.transpose(1, 2, 0)}),
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_complex_values_become_their_magnitude(small, rng, tmp_path, suffix):
    amplitude = 10 ** (small / 120)
    SAVERS[suffix](tmp_path / f"a.{suffix}", (amplitude * np.exp(2j * np.pi * rng.random(small.shape))).astype("c8"))
    volume = read(tmp_path / f"a.{suffix}")
    assert (volume.scale, volume.notes) == ("linear", ("complex values became their magnitude",))
    target = tmp_path / f"b.{suffix.replace('mat', 'nii')}"
    write(target, volume)
    assert load(target) == pytest.approx(amplitude, rel=1e-5)


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_a_tiffs_thumbnail_is_no_scan(small, tmp_path, thumbnail_first):
    pages = [(small[0], 0), (small[0, ::5, ::5], tifffile.FILETYPE.REDUCEDIMAGE)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, kind in pages[:: -1 if thumbnail_first else 1]:
            file.write(pixels, subfiletype=kind, metadata=None)
    assert np.array_equal(read(tmp_path / "a.tif").array, small[0])


def test_each_axis_of_an_imagej_stack_has_its_own_unit(small, tmp_path):
    metadata = {"axes": "ZYX", "unit": "micron", "yunit": "nm", "zunit": "mm", "spacing": 0.05}
    tifffile.imwrite(tmp_path / "a.tif", small, imagej=True, resolution=(1 / 12, 1 / 4000), metadata=metadata)
    assert read(tmp_path / "a.tif").spacing == pytest.approx((0.05, 0.004, 0.012))


def test_an_animated_png_does_not_pass_for_its_first_scan(small, tmp_path):
    first, *others = map(Image.fromarray, small)
    first.save(tmp_path / "a.png", save_all=True, append_images=others)
    with pytest.raises(InputError, match="animated PNG, which is unsupported"):
        read(tmp_path / "a.png")


def test_an_analyze_pair_of_a_zeiss_size_is_not_turned_like_one(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(np.zeros((512, 1024, 4), np.uint8), np.eye(4)), tmp_path / "a.img")
    with pytest.raises(InputError, match="Analyze or NIfTI pair, which is unsupported"):
        read(tmp_path / "a.img")


def test_annotations_beside_the_scans_of_a_mat_are_left_out(small, rng, tmp_path):
    scans = np.tile(small, (6, 1, 1)).transpose(1, 2, 0)
    fluid = np.full(scans.shape, np.nan)
    fluid[..., 17] = 0
    fluid[30:50, 10:30, 17] = 1
    heights = rng.uniform(20, 60, (3, *scans.shape[1:]))
    variables = {"a": scans, "b": scans[..., :2], "c": heights, "d": heights.T, "e": heights[0], "f": fluid}
    savemat(tmp_path / "a.mat", variables)
    volumes = read_volumes([tmp_path / "a.mat"])
    assert [volume.array.shape for volume in volumes] == [scans.shape, (80, 48, 2)]
    assert len(volumes[0].notes) == 4
