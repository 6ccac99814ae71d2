"""Heidelberg's .vol and XML exports. The .e2e is with the other vendors' files."""

from dataclasses import replace

import eyepy
import numpy as np
import pydicom
import pytest

from oct_despeckle import InputError
from oct_despeckle.files.display import displayed
from oct_despeckle.files.public import read, write
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.registry import data_files, format_of
from oct_despeckle.files.repeats import combined
from samples import heyex, vol

INVALID = np.finfo(np.float32).max


@pytest.fixture
def linear(small):
    scans = ((small / 255) ** 4).astype(np.float32)
    scans[:, :5, :3], scans[1, 9, 9] = INVALID, 3e38
    return scans


def test_only_the_valid_pixels_of_a_vol_change(linear, tmp_path):
    (tmp_path / "in.VOL").write_bytes(vol(linear))
    volume = read(tmp_path / "in.VOL")
    assert (volume.scale, volume.laterality, volume.spacing, volume.notes) == ("linear", "L", (0.05, 0.004, 0.012), ())
    assert np.array_equal(np.isnan(volume.array), linear > 1)
    write(tmp_path / "out.vol", replace(volume, array=np.nan_to_num(volume.array) / 2))
    assert (tmp_path / "out.vol").read_bytes() == vol(np.where(linear > 1, linear, linear / 2))


def test_a_star_has_no_spacing_between_its_scans(linear, tmp_path):
    (tmp_path / "a.vol").write_bytes(vol(linear, pattern=5))
    assert read(tmp_path / "a.vol").spacing == (None, 0.004, 0.012)


def test_what_a_vol_cannot_hold_is_refused(linear, tmp_path):
    (tmp_path / "in.vol").write_bytes(vol(linear))
    (repeats,) = read_volumes([tmp_path / "in.vol"], repeat_count=2)
    for volume, cause in ((combined(repeats, repeats.scans[0]), "all of"), (displayed(repeats, linear=True), "linear")):
        with pytest.raises(InputError, match=f"out.vol: .*{cause}"):
            write(tmp_path / "out.vol", volume)
    (tmp_path / "in.vol").write_bytes(vol(linear)[:-900])
    with pytest.raises(InputError, match=r"in\.vol: truncated"):
        read(tmp_path / "in.vol")
    assert [path.name for path in tmp_path.iterdir()] == ["in.vol"]


def test_a_vol_is_displayed_as_its_fourth_root(small, linear, tmp_path):
    (tmp_path / "in.vol").write_bytes(vol(linear))
    write(tmp_path / "out.dcm", displayed(read(tmp_path / "in.vol"), linear=True))
    assert np.array_equal(pydicom.dcmread(tmp_path / "out.dcm").pixel_array, np.where(linear > 1, 0, small))


@pytest.mark.parametrize("name", ["found/raster.vol", "formats/line_scan.vol"])
def test_eyepy_opens_a_despeckled_real_vol(real_data, tmp_path, cli, name):
    cli("denoise", real_data / name, tmp_path / "out.vol")
    before, after = (eyepy.import_heyex_vol(path) for path in (real_data / name, tmp_path / "out.vol"))
    assert 0 < np.abs(after._raw_data**0.25 - before._raw_data**0.25).mean() * 255 < 8
    assert np.array_equal(after.localizer.data, before.localizer.data)
    np.testing.assert_array_equal(after.layers["ILM"].data, before.layers["ILM"].data)
    write(tmp_path / "back.vol", replace(read(tmp_path / "out.vol"), array=read(real_data / name).array))
    assert (tmp_path / "back.vol").read_bytes() == (real_data / name).read_bytes()


def test_a_heyex_export_is_a_volume_in_the_xmls_order_with_its_spacing(small, tmp_path):
    path = heyex(tmp_path, small, 7 - 0.12 * np.arange(6))
    volume = read(path)
    assert np.array_equal(volume.array, small)
    assert (volume.spacing, volume.laterality) == (pytest.approx((0.12, 0.004, 0.012)), "R")
    assert set(data_files(path)) == set(tmp_path.iterdir())
    assert read(heyex(tmp_path, small, [1, 2, 3, 5, 6, 7])).spacing[0] is None
    assert read(heyex(tmp_path, small[:1], [1])).spacing == (0.004, 0.012)


def test_a_heyex_export_that_lacks_a_picture_is_refused_and_other_xml_is_no_format(small, tmp_path):
    path = heyex(tmp_path, small, range(6))
    (tmp_path / "7f0.TIF").unlink()
    with pytest.raises(InputError, match=r"export\.xml: incomplete: 1 of its 6 pictures"):
        read(path)
    path.write_text("<notes/>")
    assert not format_of(path)
