import json
import sys
import zipfile

import h5py
import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from helpers import load, visible_files
from oct_despeckle import InputError
from oct_despeckle.files.public import read
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import NotBScans
from oct_despeckle.intensity.scale import fit_scale
from samples import bioptigen, e2e


def test_each_e2e_series_gets_an_output_with_its_eye(small, tmp_path, cli):
    words = (small.astype("<u2") * 64 + 45 * 1024).astype("<u2")
    words[0, 0, :3] = 62 * 1024 + 512, 63 * 1024, 0xFFFF
    (tmp_path / "visit.E2E").write_bytes(e2e([(b"R", words), (b"L", words[:2])]))
    cli("denoise", tmp_path / "visit.E2E", tmp_path / "out", "--t", 0)
    assert visible_files(tmp_path / "out") == ["visit.nii.gz.provenance.json", "visit_1_R.nii.gz", "visit_2_L.nii.gz"]
    right = load(tmp_path / "out/visit_1_R.nii.gz")
    np.testing.assert_array_equal(right[0, 0, :3], [0.75, 1, np.nan])
    assert np.array_equal(right[1:].argsort(axis=None, stable=True), small[1:].argsort(axis=None, stable=True))
    record = json.loads((tmp_path / "out/visit.nii.gz.provenance.json").read_text())
    assert [series["laterality"] for series in record["series"]] == ["R", "L"]


def test_a_cut_off_e2e_is_refused(small, tmp_path, refusal):
    (tmp_path / "a.e2e").write_bytes(e2e([(b"R", small.astype("<u2"))])[:-9000])
    assert "a.e2e: " in refusal("denoise", tmp_path / "a.e2e", tmp_path / "out")


@pytest.mark.parametrize("contiguous", ["rows", "a-scans"])
def test_zeiss_cubes_are_read_in_either_layout(small, tmp_path, contiguous):
    cube = np.pad(small, ((0, 0), (400, 544), (0, 0)))
    path = tmp_path / "P1_Macular Cube 48x6_1-1-2020_OS_sn1_cube_z.img"
    stored = cube[:, ::-1, ::-1]  # upside down and mirrored
    (stored if contiguous == "rows" else stored.swapaxes(1, 2)).tofile(path)
    (volume,) = read_volumes([path])
    assert np.array_equal(volume.array, cube)
    assert volume.laterality == "L"


def test_bioptigen_is_read_with_its_spacing_and_refused_when_cut_off(small, tmp_path, refusal):
    (tmp_path / "a_OD_V.OCT").write_bytes(bioptigen(small))
    (volume,) = read_volumes([tmp_path / "a_OD_V.OCT"])
    assert np.array_equal(volume.array, small)
    assert (volume.spacing, volume.laterality) == (pytest.approx((0.5, 0.02, 0.1)), "R")
    (tmp_path / "cut.oct").write_bytes(bioptigen(small)[:-500])
    assert "truncated" in refusal("denoise", tmp_path / "cut.oct", tmp_path / "out")


def save_v73(path, images, kind):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("images", data=images.T).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def test_matlab_scans_are_found_among_other_variables(small, tmp_path, cli):
    images, labels = small.transpose(1, 2, 0), np.repeat(np.arange(4.0), 20)[:, None] * np.ones(48)
    savemat(tmp_path / "v5.mat", {"images": images, "age": 70, "layers": labels})
    save_v73(tmp_path / "v73.mat", images, "uint8")
    for name in ("v5", "v73"):
        cli("denoise", tmp_path / f"{name}.mat", tmp_path / "out", "--t", 0)
        assert np.array_equal(load(tmp_path / f"out/{name}.nii.gz"), small)


@pytest.mark.parametrize(
    ("name", "shape", "spacing_um", "eye", "linear"),
    [
        ("line_scan.vol", (768, 496), (11.8, 3.87), "R", True),
        ("fda_minimized.fda", (512, 650), (11.7, 3.5), "L", False),
        ("fds_minimized.fds", (2, 3, 4), (3000, 3.5, 1500), "L", False),
    ],
)
def test_real_vendor_files(real_data, tmp_path, cli, name, shape, spacing_um, eye, linear):
    source = real_data / "formats" / name
    cli("denoise", source, tmp_path / "out.nii", "--t", 0)
    result = nibabel.load(tmp_path / "out.nii")
    assert result.shape == shape
    assert np.multiply(result.header.get_zooms(), 1000) == pytest.approx(spacing_um, rel=0.01)
    (before,), (after,) = read_volumes([source]), read_volumes([tmp_path / "out.nii"])
    np.testing.assert_array_equal(after.scans, before.scans)
    assert (after.laterality, bool(fit_scale(after.scans[0]).floor)) == (eye, linear)


def test_a_real_circle_scan_header_is_accepted(real_data, tmp_path):
    content = bytearray((real_data / "formats/line_scan.vol").read_bytes())
    assert content[96] == 1  # the scan pattern: a line
    content[96] = 2
    (tmp_path / "circle.vol").write_bytes(content)
    assert load(tmp_path / "circle.vol").shape == (1, 496, 768)


def test_the_real_trimmed_e2e_gives_its_scan(real_data, tmp_path):
    source = real_data / "formats/e2e_minimized.E2E"
    words = np.frombuffer(source.read_bytes()[428:], "<u2").reshape(1, 496, 512)
    (tmp_path / "mended.e2e").write_bytes(e2e([(b"L", words)]))
    np.testing.assert_array_equal(load(source), load(tmp_path / "mended.e2e"))
    assert fit_scale(load(source)).floor
    assert (read(source).laterality, read(source).doubts) == ("L", ())


def test_a_trimmed_e2e_is_doubted_and_an_interrupted_copy_refused(small, tmp_path, refusal):
    whole, path = e2e([(b"R", small.astype("<u2") * 64 + 45 * 1024)]), tmp_path / "a.e2e"
    path.write_bytes(whole)
    scans, last = read(path).array, whole.rindex(b"MDbData")
    path.write_bytes(whole[:last])
    assert np.array_equal(read(path).array, scans[1:])  # the file has them last to first
    assert "scans may be missing" in read(path).doubts[0]
    for end in (60, 200, last - 1, last + 3, last + 30):
        path.write_bytes(whole[:end])
        assert "a.e2e: incomplete" in refusal("denoise", path, tmp_path / "out")


def test_an_e2es_registration_lines_its_scans_up(small, tmp_path):
    shown = small[0].astype("<u2") * 64 + 45 * 1024
    rows, columns = np.indices(shown.shape)
    moves = [
        (0, 0, 0),
        (3, -5, 0),
        (0, 2, 0.25),
    ]  # across, down and slope, from the shown scan to the stored one
    stored, registrations = [], np.zeros((3, 25), "<f4")
    for (across, down, slope), floats in zip(moves, registrations, strict=True):
        floats[[1, 3, 7, 8, 9]] = 1, across, np.arctan(slope * 1.001), 1, down
        from_rows = rows - down - np.rint(1.001 * slope * (columns - 24)).astype(int)
        stored.append(shown[from_rows % 80, (columns - across) % 48].astype("<u2"))
    (tmp_path / "a.e2e").write_bytes(e2e([(b"R", stored)], registrations))
    scans = read(tmp_path / "a.e2e").array
    assert ((scans == scans[0]) | np.isnan(scans)).all()
    assert np.isnan(scans[1]).sum() == 80 * 48 - 75 * 45
    assert np.isnan(scans[2]).mean() < 0.1


def test_one_of_several_series_must_be_chosen(small, tmp_path):
    words = small.astype("<u2") * 64 + 45 * 1024
    (tmp_path / "a.e2e").write_bytes(e2e([(b"R", words), (b"L", words[:2])]))
    with pytest.raises(InputError, match="holds 2 series; pass series="):
        read(tmp_path / "a.e2e")
    assert read(tmp_path / "a.e2e", series=2).laterality == "L"


@pytest.mark.parametrize(("count", "width"), [(4, 512), (10, 512), (2, 1024)])
def test_zeiss_files_of_a_few_lines_are_read(eye, rng, tmp_path, count, width):
    lines = np.array([Image.fromarray(eye.truth[0]).resize((width, 1024))] * count) * np.linspace(0.7, 1, width)
    lines = (lines + rng.normal(0, 9, lines.shape)).clip(0, 255).astype(np.uint8)
    lines[:, ::-1, ::-1].tofile(tmp_path / "P1_Macular Cube 512x128_OD_hidef.img")
    assert np.array_equal(read(tmp_path / "P1_Macular Cube 512x128_OD_hidef.img").array, lines)


def test_files_that_say_they_are_flow_are_skipped(small, tmp_path):
    (tmp_path / "P1_Angiography 3x3 mm_OD_FlowCube_z.img").write_bytes(bytes(100))
    savemat(tmp_path / "a.mat", {"octaFlow": small.transpose(1, 2, 0)})
    for path in tmp_path.iterdir():
        with pytest.raises(NotBScans, match="flow"):
            read(path)
    savemat(tmp_path / "a.mat", {"OCTA": small[::-1].transpose(1, 2, 0), "OCT": small.transpose(1, 2, 0)})
    assert np.array_equal(read(tmp_path / "a.mat").array, small)


def test_a_complex_mat_is_read_as_its_magnitude(small, rng, tmp_path):
    amplitude = 10 ** (small.transpose(1, 2, 0) / 100)
    field = amplitude * np.exp(2j * np.pi * rng.random(amplitude.shape))
    savemat(tmp_path / "v5.mat", {"images": field})
    save_v73(tmp_path / "v73.mat", field.view([("real", "f8"), ("imag", "f8")]), "double")
    for path in tmp_path.iterdir():
        assert read(path).scale == "linear"
        np.testing.assert_allclose(read(path).array, amplitude.transpose(2, 0, 1))


def test_bioptigens_own_repeats_are_laid_out_when_asked_and_otherwise_mentioned(small, tmp_path):
    (tmp_path / "a.oct").write_bytes(bioptigen(small, repeats=3))
    assert "3 repeats of each scan" in read(tmp_path / "a.oct").notes[0]
    for asked in ({"own_repeats": True}, {"repeat_count": 2}):
        (volume,) = read_volumes([tmp_path / "a.oct"], **asked)
        assert np.array_equal(volume.scans[:, 1], small[3:])
        assert (volume.spacing_of("s"), len(volume.notes)) == (1.5, "repeat_count" in asked)


def test_other_makers_oct_files_are_unsupported_not_damaged(rng, tmp_path):
    with zipfile.ZipFile(tmp_path / "Thorlabs", "w") as archive:
        archive.writestr("Header.xml", "<Ocity/>")
    rng.random(9000, np.float32).tofile(tmp_path / "Optovue")
    for maker in ("Thorlabs", "Optovue"):
        with pytest.raises(InputError, match=f"a.oct: .*{maker}.* unsupported; export"):
            read((tmp_path / maker).rename(tmp_path / "a.oct"))


def test_a_topcon_file_is_known_by_its_content(real_data, tmp_path):
    for kind, other in (("fda", "fds"), ("fds", "fda")):
        source = real_data / f"formats/{kind}_minimized.{kind}"
        (tmp_path / f"a.{other}").write_bytes(source.read_bytes())
        assert np.array_equal(read(tmp_path / f"a.{other}").array, read(source).array)


@pytest.mark.parametrize(
    ("name", "library"), [("a.mat", "h5py"), ("a.vol", "eyepy"), ("a.oct", "oct-converter"), ("a.fda", "oct-converter")]
)
def test_a_missing_library_is_named_with_the_python_that_has_it(small, tmp_path, monkeypatch, name, library):
    save_v73(tmp_path / "a.mat", small, "uint8")
    (tmp_path / "a.vol").write_bytes(b"HSF-OCT-103".ljust(3000, b"\0"))
    (tmp_path / "a.oct").write_bytes(bioptigen(small))
    (tmp_path / "a.fda").write_bytes(b"FOCTFDA")
    module = library.replace("-", "_")
    for loaded in [one for one in sys.modules if one.startswith((module, "oct_despeckle.files.formats.topcon"))]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"{name}: needs {library}, .* use Python 3\.14"):
        read(tmp_path / name)
