"""Pictures as viewers export them: with the fundus beside the scan, with lines drawn on them, or turned by a tag."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageOps
from scipy.io import savemat
from scipy.ndimage import gaussian_filter

from oct_despeckle import denoise
from oct_despeckle.files.panels import find_panel
from oct_despeckle.files.public import read, write
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.simulation.volumes import simulate


def fundus(seed, side=160):
    """Dark vessels that spread from a bright disc, under uneven light."""
    rng = np.random.default_rng(seed)
    picture, disc = Image.new("L", (side, side), 170), rng.uniform(0.2, 0.8, 2) * side
    draw = ImageDraw.Draw(picture)
    draw.circle(tuple(disc), side / 14, fill=230)
    for start in np.linspace(0, 2 * np.pi, 12, endpoint=False):
        angles = start + np.cumsum(rng.normal(0, 0.25, 16))
        path = disc + np.cumsum(side / 16 * np.stack([np.cos(angles), np.sin(angles)], axis=1), axis=0)
        draw.line([tuple(point) for point in path], fill=110, width=int(rng.integers(1, 4)))
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j] + rng.uniform(-0.2, 0.2, (2, 1, 1))
    lit = gaussian_filter(np.asarray(picture, float), 0.8) * np.exp(-rng.uniform(0.1, 0.5) * (x**2 + y**2))
    return (lit + rng.normal(0, 4, lit.shape)).clip(0, 255).astype(np.uint8)


def scan(seed, snr_db=26.0):
    return simulate((1, 160, 256), seed=seed, region=("fovea", "nerve_head")[seed % 2], snr_db=snr_db).noisy[0]


def steepened(image):
    rise = np.abs(np.linspace(-0.35, 0.35, image.shape[1])) * len(image)
    return np.stack([np.roll(column, int(by)) for column, by in zip(image.T, rise, strict=True)], axis=1)


def inverse(volume):
    """Stands in for despeckling: it changes every pixel of the scan."""
    return volume.with_scans(~volume.scans)


@pytest.mark.parametrize("seed", range(12))
def test_only_the_scan_beside_a_fundus_picture_changes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    b_scan, gutter = scan(seed, rng.uniform(14, 30)), np.zeros((160, rng.choice([0, 0, 6])), np.uint8)
    assert find_panel(b_scan) is None
    on_the_left = seed % 3 == 0
    pixels = np.hstack([b_scan, gutter, fundus(seed)] if on_the_left else [fundus(seed), gutter, b_scan])
    picture = Image.fromarray(np.pad(pixels, ((0, 30 * (seed % 2)), (0, 0)))).convert("RGB")
    left = 0 if on_the_left else pixels.shape[1] - 256
    ImageDraw.Draw(picture).text((left + 9, 170), "OD 30 ART", fill="white")
    ImageDraw.Draw(picture).line((0, 80, 159, 80) if left else (300, 20, 300, 140), fill=(0, 255, 0), width=2)
    picture.save(tmp_path / "in.png")
    write(tmp_path / "out.png", inverse(read(tmp_path / "in.png")))
    expected = np.array(picture)
    expected[:160, left : left + 256] = ~b_scan[..., None]
    assert np.array_equal(Image.open(tmp_path / "out.png"), expected)


@pytest.mark.parametrize("seed", range(8))
def test_only_the_scan_above_or_below_a_fundus_picture_changes(seed, tmp_path):
    b_scan, gutter = scan(seed, 14 + 2 * seed), np.zeros((6 * (seed % 3 == 0), 256), np.uint8)
    side = (160, 256)[seed // 2 % 2]
    parts = [np.pad(fundus(seed, side), ((0, 0), (0, 256 - side))), gutter]
    order = slice(None, None, 1 if seed < 4 else -1)
    Image.fromarray(np.vstack([*parts, b_scan][order])).save(tmp_path / "in.png")
    write(tmp_path / "out.png", inverse(read(tmp_path / "in.png")))
    assert np.array_equal(Image.open(tmp_path / "out.png"), np.vstack([*parts, ~b_scan][order]))


def flattened(image):
    """On its brightest layer, which then is as straight as a seam."""
    heights = gaussian_filter(gaussian_filter(image.astype(float), (2, 6)).argmax(axis=0), 15)
    return np.stack([np.roll(line, len(line) // 2 - at) for line, at in zip(image.T, heights, strict=True)], axis=1)


@pytest.mark.parametrize("seed", range(8))
def test_the_space_above_and_below_a_flat_retina_is_no_fundus(seed):
    image = flattened(scan(seed, 10 + 3 * seed))
    for form in (image, image[:, :100], image[::-1], np.pad(image, ((50, 0), (0, 0)))):
        assert find_panel(form) is None


def test_the_command_despeckles_a_panel_as_it_would_the_scan_alone(eye, tmp_path, cli):
    colour = (fundus(0)[..., None] * [1, 0.5, 0.2]).astype(np.uint8)
    pages = np.stack([np.hstack([colour, np.dstack([one] * 3)]) for one in eye.noisy[:3]])
    tifffile.imwrite(tmp_path / "in.tif", pages, photometric="rgb")
    cli("denoise", tmp_path / "in.tif", tmp_path / "out.tif")
    pages[:, :, 160:] = denoise(eye.noisy[:3])[..., None]
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), pages)


def test_real_scans_are_found_beside_real_fundus_pictures(real_data):
    content = (real_data / "formats/line_scan.vol").read_bytes()
    localizer = Image.fromarray(np.frombuffer(content, np.uint8, 768**2, 2048).reshape(768, 768))
    for path in (*(real_data / "diseased").iterdir(), real_data / "found/steep.jpg", real_data / "topcon/50.png"):
        b_scan = np.asarray(Image.open(path).convert("L"))
        assert find_panel(b_scan) is None and find_panel(flattened(b_scan)) is None
        rows, _ = find_panel(np.vstack([b_scan, localizer.resize((b_scan.shape[1],) * 2)]))
        assert rows.stop == pytest.approx(len(b_scan), abs=12)
        _, columns = find_panel(np.hstack([localizer.resize((len(b_scan),) * 2), b_scan]))
        assert (columns.start - len(b_scan), columns.stop - len(b_scan)) == pytest.approx((0, b_scan.shape[1]), abs=12)


@pytest.mark.parametrize("seed", range(8))
def test_a_fundus_picture_is_skipped_and_a_steep_or_dim_scan_is_not(seed, tmp_path):
    for image in (steepened(scan(seed)), scan(seed, snr_db=4 + seed)):
        Image.fromarray(image).save(tmp_path / "scan.png")
        assert np.array_equal(read(tmp_path / "scan.png").scans[0, 0], image)
    Image.fromarray(fundus(seed)).save(tmp_path / "fundus.png")
    with pytest.raises(NotBScans, match="without layers"):
        read(tmp_path / "fundus.png")
    assert read(tmp_path / "fundus.png", axes="dw").axes == "dw"


def test_every_real_picture_is_an_upright_scan(real_data):
    for path in (real_data / "found").glob("*.*"):
        (volume,) = read_volumes([path])
        assert (volume.axes[-2:], volume.panel, volume.doubts) == ("dw", None, ())


@pytest.mark.parametrize("name", ["slo", "picture"])
@pytest.mark.parametrize("in_colour", [False, True])
def test_a_fundus_picture_in_a_mat_is_left_out(eye, tmp_path, name, in_colour):
    picture = np.dstack([fundus(1)] * 3) if in_colour else fundus(1)
    savemat(tmp_path / "a.mat", {"images": eye.noisy.transpose(1, 2, 0), name: picture})
    volume = read(tmp_path / "a.mat")
    assert np.array_equal(volume.array, eye.noisy)
    assert "left out" in volume.notes[0]


@pytest.mark.parametrize(("source", "target"), [("png", "png"), ("tif", "tif"), ("jpg", "png"), ("png", "tif")])
def test_coloured_lines_keep_their_colour_and_stay_out_of_the_tissue(tmp_path, source, target):
    picture = Image.fromarray(scan(0)).convert("RGB")
    for row, colour in ((20, "red"), (30, "lime"), (100, "blue")):
        ImageDraw.Draw(picture).line((0, row, 255, row), fill=colour, width=2)
    picture.save(tmp_path / f"in.{source}", quality=95) if source == "jpg" else picture.save(tmp_path / f"in.{source}")
    before, volume = np.asarray(Image.open(tmp_path / f"in.{source}")), read(tmp_path / f"in.{source}")
    assert abs(volume.array[30].mean() - scan(0)[30].mean()) < 15  # the line itself is 180 brighter
    write(tmp_path / f"same.{target}", volume)
    assert np.array_equal(Image.open(tmp_path / f"same.{target}"), before)
    write(tmp_path / f"out.{target}", inverse(volume))
    after = np.asarray(Image.open(tmp_path / f"out.{target}"))
    assert np.array_equal(after[[20, 30, 100]], before[[20, 30, 100]])
    assert np.array_equal(after[50:80], ~before[50:80])


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_the_orientation_tag_is_followed_and_kept(small, tmp_path, tag, suffix):
    exif = Image.Exif()
    exif[274] = {6: 8, 8: 6}.get(tag, tag)
    upright = Image.fromarray(small[0])
    upright.info["exif"] = exif.tobytes()
    raster = np.asarray(ImageOps.exif_transpose(upright))
    exif[274] = tag
    source, target = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix.replace('jpg', 'png')}"
    if suffix == "tif":
        tifffile.imwrite(source, raster, extratags=[(274, "H", 1, tag)])
    else:
        Image.fromarray(raster).save(source, exif=exif, quality=100)
    volume = read(source)
    assert np.abs(volume.array - small[0].astype(int)).max() <= 2 * (suffix == "jpg")
    write(target, replace(volume, array=small[0]))
    if suffix == "tif":
        with tifffile.TiffFile(target) as file:
            assert (file.pages.first.tags.valueof(274, 1), file.asarray().tolist()) == (tag, raster.tolist())
    else:
        with Image.open(target) as image:
            assert (image.getexif().get(274, 1), np.asarray(image).tolist()) == (tag, raster.tolist())


def test_a_tiff_whose_zero_is_white_is_read_as_its_negative(small, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", ~small, photometric="miniswhite")
    assert np.array_equal(read(tmp_path / "in.tif").array, small)
    write(tmp_path / "out.tif", read(tmp_path / "in.tif"))
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), ~small)
