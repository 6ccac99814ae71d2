"""Each file is written by its format's own library, taken through the command, and read back by that library."""

import itertools
import os
import re
import sys

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from helpers import load, python, save_folder, save_nifti, visible_files
from oct_despeckle import InputError, denoise
from oct_despeckle.files.public import read, write
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.registry import data_file_for
from oct_despeckle.files.volume import Volume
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


def test_a_tiff_without_a_compression_tag_is_read(small, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", small[0], imagej=True)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        at = file.pages.first.tags["Compression"].offset
    content = bytearray((tmp_path / "a.tif").read_bytes())
    content[at : at + 2] = (260).to_bytes(2, "little")  # a number that means nothing
    (tmp_path / "a.tif").write_bytes(content)
    write(tmp_path / "b.tif", read(tmp_path / "a.tif"))
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), small[0])


def test_an_ome_tiff_does_not_point_back_to_its_input(small, tmp_path):
    tifffile.imwrite(tmp_path / "in.ome.tif", small, metadata={"axes": "ZYX"})
    text = tifffile.tiffcomment(tmp_path / "in.ome.tif")
    uuid = re.search(r'UUID="([^"]*)"', text)[1]
    pointing = text.replace('PlaneCount="6"/>', f'PlaneCount="6"><UUID FileName="in.ome.tif">{uuid}</UUID></TiffData>')
    assert pointing != text
    tifffile.tiffcomment(tmp_path / "in.ome.tif", pointing)
    write(tmp_path / "out.ome.tif", read(tmp_path / "in.ome.tif"))
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        assert file.is_ome and uuid not in file.ome_metadata and "in.ome.tif" not in file.ome_metadata
        assert np.array_equal(file.asarray(), small)


@pytest.mark.parametrize(
    "geometry",
    [
        "space: LPS\nspace directions: (12,0,0) (0,4,0) (0,0,50)\nspace origin: (1000,0,0)\n"
        'space units: "um" "um" "um"',
        'spacings: 12 4 0.05\nunits: "µm" "microns" "mm"',
    ],
)
def test_nrrd_units_are_converted_or_kept(small, tmp_path, geometry):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 48 80 6\n{geometry}\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + small.tobytes())
    for name in ("b.nrrd", "b.mha", "b.nii"):
        write(tmp_path / name, read(tmp_path / "a.nrrd"))
        assert read(tmp_path / name).spacing == pytest.approx((0.05, 0.004, 0.012))
    for name in ("b.mha", "b.nii"):
        image = sitk.ReadImage(tmp_path / name)
        assert (*image.GetSpacing(), image.GetOrigin()[0]) == pytest.approx(
            (0.012, 0.004, 0.05, geometry.count("origin"))
        )
    assert sitk.ReadImage(tmp_path / "b.nrrd").GetSpacing()[:2] == (12, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse names that are not UTF-8")
def test_names_that_would_crash_itk_are_read_and_written(small, tmp_path):
    """In a process of its own, since a failure ends it."""
    for suffix in (".mhd", ".nhdr", ".nrrd", ".mha"):
        sitk.WriteImage(sitk.GetImageFromArray(small), tmp_path / f"a{suffix}")
        for name in (b"5%s", b"M\xfcller"):
            content = (tmp_path / f"a{suffix}").read_bytes().replace(b"a.raw", name + b".raw")
            (tmp_path / os.fsdecode(name + suffix.encode())).write_bytes(content)
            (tmp_path / os.fsdecode(name + b".raw")).write_bytes(small.tobytes())
    code = """if True:
        import pathlib, sys
        from oct_despeckle.files.public import read, write
        for path in list(pathlib.Path(sys.argv[1]).glob("*.[mn]*")):
            write(path.parent / f"out {path.name}" / path.name, read(path))
            print(read(path.parent / f"out {path.name}" / path.name).array.sum())
    """
    result = python("-c", code, tmp_path)
    assert result.stdout.split() == [str(small.sum())] * 12, result.stderr
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(copied_plainly(tmp_path / "out 5%s.mhd"))), small)


def copied_plainly(folder):
    """The header in the folder, under a plain name, beside the data file that it names."""
    plain = folder.rename(folder.with_name("plain"))
    return (plain / "5%s.mhd").rename(plain / "a.mhd")


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr"])
def test_compressed_pixels_that_fail_their_checksum_are_refused(small, tmp_path, suffix):
    sitk.WriteImage(sitk.GetImageFromArray(small), tmp_path / f"a{suffix}", useCompression=True)
    assert np.array_equal(read(tmp_path / f"a{suffix}").array, small)
    data = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(data.read_bytes())
    content[-3000:-2950] = bytes(50)
    data.write_bytes(content)
    with pytest.raises(InputError, match=f"a{suffix}: truncated or damaged"):
        read(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("name", ["a.mhd", "z.nhdr", "5%s.mhd"])
def test_a_header_appears_only_after_its_data(small, tmp_path, monkeypatch, name):
    replace, published = os.replace, []
    monkeypatch.setattr(os, "replace", lambda source, target: (replace(source, target), published.append(target)))
    write(tmp_path / name, Volume(small, "sdw"))
    assert published == [data_file_for(tmp_path / name), tmp_path / name]
