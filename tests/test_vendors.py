import json
import struct

import h5py
import nibabel
import numpy as np
import pytest
from scipy.io import savemat

from helpers import load, visible_files
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.intensity.scale import fit_scale


def e2e(series):
    """A file with a directory and these series, each an eye and its scans as 16-bit words."""
    chunks = []
    for number, (eye, scans) in enumerate(series):
        chunks.append((number, -1, 0, 11, bytes(14) + eye + bytes(12)))
        for index, words in reversed(list(enumerate(scans))):
            chunks.append(
                (number, 2 * index, 1, 0x40000000, struct.pack("<5I", 0, 0, 0, *words.shape) + words.tobytes())
            )
    head = lambda magic: struct.pack("<12sI20x", magic, 100)  # noqa: E731
    entries, body = b"", b""
    for number, index, is_scan, kind, content in chunks:
        start = 140 + 44 * len(chunks) + len(body)
        entries += struct.pack(
            "<7IiHHII", 140 + len(entries), start, len(content), 0, 1, 1, number, index, 0, 0, kind, 0
        )
        body += struct.pack(
            "<12s8IiHHII", b"MDbData", 0, 0, start, len(content), 0, 1, 1, number, index, is_scan, 0, kind, 0
        )
        body += content
    directories = [head(magic) + struct.pack("<4I", len(chunks), 88, 0, 0) for magic in (b"MDbMDir", b"MDbDir")]
    return head(b"CMDb") + b"".join(directories) + entries + body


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


def bioptigen(scans):
    def field(key, value):
        value = {int: struct.Struct("<I").pack, float: struct.Struct("<d").pack, bytes: bytes}[type(value)](value)
        return struct.pack("<I", len(key)) + key.encode() + struct.pack("<I", len(value)) + value

    count, depth, width = scans.shape
    header = {"FRAMEHEADER": b"", "FRAMECOUNT": count, "LINECOUNT": width, "LINELENGTH": depth, "SAMPLEFORMAT": 2}
    header |= {
        "DESCRIPTION": b"x",
        "XMIN": 0.0,
        "XMAX": 1.0,
        "XCAPTION": b"x",
        "YMIN": 0.0,
        "YMAX": 1.0,
        "YCAPTION": b"y",
    }
    header |= {"SCANTYPE": 1, "SCANDEPTH": 1.6, "SCANLENGTH": 4.8, "AZSCANLENGTH": 4.8, "ELSCANLENGTH": 3.0}
    header |= {"OBJECTDISTANCE": 0.0, "SCANANGLE": 0.0, "SCANS": count, "FRAMES": 1, "DOPPLERFLAG": 0, "CONFIG": b"x"}
    frame = {"FRAMEDATA": b"", "FRAMEDATETIME": bytes(16), "FRAMETIMESTAMP": 0.0, "FRAMELINES": width}
    blocks = [header, *(frame | {"FRAMESAMPLES": scan.T.astype("<u2").tobytes()} for scan in scans)]
    return bytes(6) + b"".join(b"".join(field(*item) for item in block.items()) + bytes(4) for block in blocks)


def test_bioptigen_is_read_with_its_spacing_and_refused_when_cut_off(small, tmp_path, refusal):
    (tmp_path / "a_OD_V.OCT").write_bytes(bioptigen(small))
    (volume,) = read_volumes([tmp_path / "a_OD_V.OCT"])
    assert np.array_equal(volume.array, small)
    assert (volume.spacing, volume.laterality) == (pytest.approx((0.5, 0.02, 0.1)), "R")
    (tmp_path / "cut.oct").write_bytes(bioptigen(small)[:-500])
    assert "truncated" in refusal("denoise", tmp_path / "cut.oct", tmp_path / "out")


def test_matlab_scans_are_found_among_other_variables(small, tmp_path, cli):
    images, labels = small.transpose(1, 2, 0), np.repeat(np.arange(4.0), 20)[:, None] * np.ones(48)
    savemat(tmp_path / "v5.mat", {"images": images, "age": 70, "layers": labels})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file.create_dataset("images", data=images.T).attrs["MATLAB_class"] = np.bytes_("uint8")
    with (tmp_path / "v73.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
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


def test_the_real_e2e_is_refused_as_incomplete_and_its_scan_reads_once_mended(real_data, tmp_path, refusal):
    source = real_data / "formats/e2e_minimized.E2E"
    assert "incomplete: its directory points to byte 414,829,212" in refusal("denoise", source, tmp_path / "out")
    words = np.frombuffer(source.read_bytes()[428:], "<u2").reshape(1, 496, 512)
    (tmp_path / "mended.e2e").write_bytes(e2e([(b"L", words)]))
    assert fit_scale(load(tmp_path / "mended.e2e")).floor
