import re
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import JPEG2000Lossless, RLELossless, generate_uid

from helpers import load, save_dicom
from oct_despeckle import denoise
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import Volume
from oct_despeckle.files.writing import write_volume


def errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    result = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "OphthalmicTomographyImage" in result.stderr
    return set(re.findall(r"(?m)^Error.*", result.stderr))


@pytest.fixture
def scans(small):
    return small.astype(np.uint16) * 16


@pytest.mark.parametrize("compression", [None, RLELossless, JPEG2000Lossless])
def test_the_output_is_a_derived_object_of_the_same_eye(scans, tmp_path, cli, compression):
    source = save_dicom(tmp_path / "in.dcm", scans, compression=compression)
    for t, expected in ((0, scans), ("auto", denoise(scans))):
        cli("denoise", source, tmp_path / f"{t}.dcm", "--t", t)
        assert np.array_equal(pydicom.dcmread(tmp_path / f"{t}.dcm").pixel_array, expected)
    before, other, after = (pydicom.dcmread(tmp_path / f"{name}.dcm") for name in ("in", 0, "auto"))
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
        assert len({dataset.get(keyword) for dataset in (before, other, after)}) == 3
    for keyword in (
        "PatientName",
        "StudyInstanceUID",
        "ImageLaterality",
        "BitsStored",
        "SharedFunctionalGroupsSequence",
    ):
        assert after[keyword] == before[keyword]
    assert after.ImageType[0] == "DERIVED"
    assert after.file_meta.MediaStorageSOPInstanceUID == after.SOPInstanceUID
    reference = after.PerFrameFunctionalGroupsSequence[2].DerivationImageSequence[0].SourceImageSequence[0]
    assert (reference.ReferencedSOPInstanceUID, reference.ReferencedFrameNumber) == (before.SOPInstanceUID, 3)
    assert errors(tmp_path / "auto.dcm") <= errors(source)


def test_a_file_for_each_scan_is_ordered_by_its_header_and_stays_one_series(scans, tmp_path, cli):
    series, names = generate_uid(), ["F", "B", "D", "A", "E", "C"]
    (tmp_path / "in").mkdir()
    for number, (name, scan) in enumerate(zip(names, scans, strict=True), 1):
        save_dicom(tmp_path / "in" / name, scan, series, number)
    cli("denoise", tmp_path / "in", tmp_path / "out")
    results = [pydicom.dcmread(tmp_path / "out" / name) for name in names]
    assert np.array_equal([result.pixel_array for result in results], denoise(scans))
    assert len({result.SeriesInstanceUID for result in results} - {series}) == 1
    assert len({result.SOPInstanceUID for result in results}) == 6
    cli("denoise", tmp_path / "in", tmp_path / "joined.dcm")
    assert np.array_equal(load(tmp_path / "joined.dcm"), denoise(scans))
    assert pydicom.dcmread(tmp_path / "joined.dcm").PatientID == "007"
    assert errors(tmp_path / "out/A") | errors(tmp_path / "joined.dcm") <= errors(tmp_path / "in/A")


def test_an_object_made_from_another_format_is_valid(scans, tmp_path):
    write_volume([tmp_path / "new.dcm"], Volume(scans, "sdw", spacing=(0.05, 0.004, 0.012), laterality="R"))
    assert read_volumes([tmp_path / "new.dcm"])[0].laterality == "R"
    # This object type requires three attributes of a concatenation, and dciodvfy objects with them or without.
    assert not [error for error in errors(tmp_path / "new.dcm") if "Concatenation" not in error]


def test_other_dicom_is_refused_by_kind(scans, tmp_path, refusal):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "in.dcm", scans))
    dataset.update({"SOPClassUID": pydicom.uid.OphthalmicPhotography16BitImageStorage, "Modality": "OP"})
    dataset.save_as(tmp_path / "in.dcm")
    assert "not Ophthalmic Tomography" in refusal("denoise", tmp_path / "in.dcm", tmp_path / "out.dcm")
