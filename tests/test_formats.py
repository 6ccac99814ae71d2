"""Each file is written by its format's own library, taken through the command, and read back by that library."""

import itertools
import re

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from helpers import load, save_folder, save_nifti, visible_files
from oct_despeckle import denoise
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.simulation.volumes import simulate

AFFINE = np.array([[0, 0.004, 0, 5], [-0.012, 0, 0, -3], [0, 0, 0.05, 2], [0, 0, 0, 1]])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ"])
def test_nifti_keeps_its_geometry_units_and_scaling(small, tmp_path, cli, name):
    image = nibabel.Nifti1Image(small.T.astype(np.int16) - 100, None)
    image.set_qform(AFFINE, 1)
    image.set_sform(AFFINE + np.eye(4, k=3), 2)
    image.header.set_xyzt_units("micron")
    image.header.set_slope_inter(0.5, 10)
    (tmp_path / "in").mkdir()
    nibabel.save(image, tmp_path / "in" / name)
    for t, expected in ((0, small), ("auto", denoise(small))):
        cli("denoise", tmp_path / "in" / name, tmp_path / name, "--t", t)
        result = nibabel.load(tmp_path / name)
        assert result.header == nibabel.load(tmp_path / "in" / name).header
        assert np.abs(result.get_fdata() - ((expected.T - 100.0) * 0.5 + 10)).max() <= (0 if t == 0 else 0.5)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".NRRD", ".MHA"])
def test_itk_formats_keep_their_geometry(small, tmp_path, cli, suffix):
    image = sitk.GetImageFromArray(small.astype(np.uint16) * 200)
    image.SetSpacing((0.012, 0.004, 0.05))
    image.SetOrigin((1, 2, 3))
    image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / f"in{suffix.lower()}", useCompression=suffix.isupper())
    source = (tmp_path / f"in{suffix.lower()}").rename(tmp_path / f"in{suffix}")
    for name in (f"out{suffix}", "out.nii"):
        cli("denoise", source, tmp_path / name, "--t", 0)
        result = sitk.ReadImage((tmp_path / name).rename(tmp_path / name.lower()))
        assert np.array_equal(sitk.GetArrayFromImage(result), sitk.GetArrayFromImage(image))
        for get in ("GetSpacing", "GetOrigin", "GetDirection"):
            assert getattr(result, get)() == pytest.approx(getattr(image, get)(), abs=1e-6)


TIFFS = {
    "plain": {"photometric": "minisblack"},
    "big": {"bigtiff": True, "compression": "lzw"},
    "imagej": {"imagej": True, "resolution": (1 / 12, 1 / 4), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 50}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 12, "PhysicalSizeY": 4, "PhysicalSizeZ": 50}},
    "rgb": {"photometric": "rgb"},
}


@pytest.mark.parametrize("kind", TIFFS)
def test_tiff_keeps_its_flavour(small, tmp_path, cli, kind):
    pixels = np.stack([small] * 3, axis=-1) if kind == "rgb" else small.astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "in.tif", pixels, **TIFFS[kind])
    cli("denoise", tmp_path / "in.tif", tmp_path / "out.tif", "--t", 0)
    with tifffile.TiffFile(tmp_path / "in.tif") as before, tifffile.TiffFile(tmp_path / "out.tif") as after:
        assert np.array_equal(after.asarray(), pixels)
        for name in ("is_bigtiff", "imagej_metadata"):
            assert getattr(after, name) == getattr(before, name)
        assert after.ome_metadata == (before.ome_metadata and re.sub(r' UUID="[^"]*"', "", before.ome_metadata))
        for name in ("compression", "resolution", "photometric"):
            assert getattr(after.pages.first, name) == getattr(before.pages.first, name)
    if kind in ("imagej", "ome"):
        assert read_volumes([tmp_path / "out.tif"])[0].spacing == pytest.approx((0.05, 0.004, 0.012))


def test_tiff_stacks_from_other_writers_keep_every_page(small, tmp_path):
    first, *rest = map(Image.fromarray, small)
    first.save(tmp_path / "pillow.tif", save_all=True, append_images=rest)
    for scan in small:
        tifffile.imwrite(tmp_path / "appended.tif", scan, append=True)
    tifffile.imwrite(tmp_path / "three.tif", small[:3], photometric="rgb", planarconfig="separate")
    for name, count in (("pillow", 6), ("appended", 6), ("three", 3)):
        assert np.array_equal(load(tmp_path / f"{name}.tif"), small[:count])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, ".png") for mode in ("L", "I;16", "RGB", "RGBA", "LA", "P")),
        ("L", ".BMP"),
        ("RGB", ".bmp"),
        ("L", ".tif"),
    ],
)
def test_folders_of_pictures_keep_names_modes_and_order(tmp_path, cli, mode, suffix):
    scans = simulate((11, 64, 48)).noisy
    scans = scans.astype(np.uint16) * 257 if mode == "I;16" else scans
    (tmp_path / "in").mkdir()
    names = [f"bé scan {number}{suffix}" for number in range(1, 12)]
    for name, scan in zip(names, scans, strict=True):
        Image.fromarray(scan).convert(mode).save(tmp_path / "in" / name)
    for t, expected in ((0, scans), ("auto", denoise(scans))):
        cli("denoise", tmp_path / "in", tmp_path / "out", "--t", t)
        for name, scan in zip(names, expected, strict=True):
            with Image.open(tmp_path / "out" / name) as result:
                assert result.mode == mode
                assert np.array_equal(result if mode == "I;16" else result.convert("L"), scan)


def test_sixteen_bit_colour_png_keeps_its_low_bytes(small, tmp_path, cli):
    pixels = np.stack([small[0].astype(np.uint16) * 13] * 3, axis=-1)
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(pixels))
    cli("denoise", tmp_path / "in.png", tmp_path / "out.png", "--t", 0)
    assert np.array_equal(imagecodecs.png_decode((tmp_path / "out.png").read_bytes()), pixels)


def test_jpeg_is_written_only_when_asked_for(small, tmp_path, cli):
    save_folder(tmp_path / "in", small, "{}.JPG")
    cli("denoise", tmp_path / "in", tmp_path / "out", "--t", 0)
    assert (tmp_path / "out/1.png").exists()
    assert np.array_equal(load(tmp_path / "out"), load(tmp_path / "in"))
    cli("denoise", tmp_path / "in/1.JPG", tmp_path / "one.jpg")
    assert (tmp_path / "one.jpg").read_bytes().startswith(b"\xff\xd8")


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f8"])
def test_numpy_keeps_its_shape_and_dtype(small, tmp_path, cli, dtype):
    np.save(tmp_path / "in.npy", small.astype(dtype)[None])
    cli("denoise", tmp_path / "in.npy", tmp_path / "out.npy", "--t", 0)
    assert (tmp_path / "out.npy").read_bytes() == (tmp_path / "in.npy").read_bytes()


def test_the_extension_converts_and_the_spacing_follows(small, tmp_path, cli):
    nibabel.save(nibabel.Nifti1Image(small.T, np.diag([0.012, 0.004, 0.05, 1])), tmp_path / "a.nii")
    chain = ["a.nii", "b.dcm", "c.nrrd", "d.tif", "e.mha", "f.nii.gz"]
    for source, target in itertools.pairwise(chain):
        cli("denoise", tmp_path / source, tmp_path / target, "--t", 0)
        (volume,) = read_volumes([tmp_path / target])
        assert np.array_equal(volume.scans[0], small)
        assert [volume.spacing_of(letter) for letter in "sdw"] == pytest.approx([0.05, 0.004, 0.012], rel=1e-5)
    cli("denoise", tmp_path / "f.nii.gz", tmp_path / "scans", "--t", 0, "--format", "png")
    cli("denoise", tmp_path / "scans", tmp_path / "g.npy", "--t", 0)
    assert np.array_equal(np.load(tmp_path / "g.npy"), small)


@pytest.mark.parametrize(("name", "cause"), [("b.dcm", "DICOM cannot hold"), ("b.png", "holds one scan")])
def test_a_conversion_that_would_lose_data_is_refused(small, tmp_path, refusal, name, cause):
    source = save_nifti(tmp_path / "a.nii", small.astype(np.float32))
    assert cause in refusal("denoise", source, tmp_path / name, "--t", 0)
    assert visible_files(tmp_path) == ["a.nii"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_all_six_axis_orders_give_the_same_result(tmp_path, cli, order):
    scans = simulate((40, 64, 48), seed=4).noisy
    nibabel.save(nibabel.Nifti1Image(scans.transpose(order), np.eye(4)), tmp_path / "in.nii")
    cli("denoise", tmp_path / "in.nii", tmp_path / "out.nii")
    assert np.array_equal(nibabel.load(tmp_path / "out.nii").dataobj, denoise(scans).transpose(order))


@pytest.mark.parametrize("name", ["topcon", "octa500", "duke2013/05/frames"])
def test_the_axes_of_real_volumes_are_found(real_data, tmp_path, name):
    scans = load(real_data / name)
    # As wide as it has scans, only the eye's motion tells the two apart, and octa500's device has corrected that.
    square = scans[:, :, : max(len(scans), 48)]
    for crop in (scans,) if name == "octa500" else (scans, square):
        for order in itertools.permutations(range(3)):
            nibabel.save(nibabel.Nifti1Image(crop.transpose(order), np.eye(4)), tmp_path / "in.nii")
            assert np.array_equal(load(tmp_path / "in.nii"), crop)


def test_ambiguous_axes_are_refused_with_a_hint(rng, tmp_path, cli, refusal):
    noise = rng.integers(0, 255, (40, 40, 40), np.uint8)
    source = save_nifti(tmp_path / "in.nii", noise)
    assert "give --axes" in refusal("denoise", source, tmp_path / "out.nii")
    assert "axes cannot be 'xyz'" in refusal("denoise", source, tmp_path / "out.nii", "--axes", "xyz")
    cli("denoise", source, tmp_path / "out.nii", "--axes", "W,D,S")
    assert np.array_equal(nibabel.load(tmp_path / "out.nii").dataobj, denoise(noise).T)


def test_a_scan_saved_on_its_side_is_turned_and_turned_back(eye, tmp_path, cli):
    Image.fromarray(eye.noisy[0].T).save(tmp_path / "in.png")
    cli("denoise", tmp_path / "in.png", tmp_path / "out.png")
    assert np.array_equal(Image.open(tmp_path / "out.png"), denoise(eye.noisy[0]).T)


@pytest.mark.parametrize("suffix", [".nii", ".tif", ".nrrd", ".npy"])
def test_repeats_are_combined_or_denoised_each_as_asked(tmp_path, cli, refusal, suffix):
    made = simulate((6, 96, 64), spacing_um=0, motion_px=1)
    repeats = made.noisy.reshape(3, 2, 96, 64)
    source = tmp_path / f"in{suffix}"
    cli("denoise", save_nifti(tmp_path / "raw.nii", repeats), source, "--t", 0, "--repeats", "each")
    assert "--repeats each or combine" in refusal("denoise", source, tmp_path / f"out{suffix}")
    cli("denoise", source, tmp_path / f"each{suffix}", "--repeats", "each")
    assert np.array_equal(read_volumes([tmp_path / f"each{suffix}"])[0].scans, [denoise(one) for one in repeats])
    cli("denoise", source, tmp_path / f"mean{suffix}", "--repeats", "combine", "--t", 0)
    mean = load(tmp_path / f"mean{suffix}")
    assert (mean - made.truth[:2]).std() < 0.65 * (repeats[0] - made.truth[:2]).std()
