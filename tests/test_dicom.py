import re
import shutil
import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, RLELossless, generate_uid

from helpers import load, save_dicom
from oct_despeckle import InputError, denoise
from oct_despeckle.files.public import read, write
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.volume import NotBScans, Volume
from oct_despeckle.files.writing import write_volume

#: dciodvfy's rules contradict each other: Ophthalmic Tomography must have these as 0, 1 and 1, and no multi-frame
#: object may. So every such object has these errors, or three for their absence.
UNAVOIDABLE = ("<ConcatenationFrameOffsetNumber>", "<InConcatenationNumber>", "<InConcatenationTotalNumber>")


def errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    result = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "OphthalmicTomographyImage" in result.stderr
    found = set(re.findall(r"(?m)^Error.*", result.stderr))
    return {error for error in found if "Missing" in error or not any(name in error for name in UNAVOIDABLE)}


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
    assert not errors(tmp_path / "new.dcm")


def test_other_dicom_is_refused_by_kind(scans, tmp_path, refusal):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "in.dcm", scans))
    dataset.update({"SOPClassUID": pydicom.uid.OphthalmicPhotography16BitImageStorage, "Modality": "OP"})
    dataset.save_as(tmp_path / "in.dcm")
    assert "not Ophthalmic Tomography" in refusal("denoise", tmp_path / "in.dcm", tmp_path / "out.dcm")


def changed(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"SOPClassUID": uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage}, "En Face"),
        ({"SOPClassUID": uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage}, "flow"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
        ({"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage}, "Secondary Capture"),
        ({"ImageType": ["DERIVED", "PRIMARY", "FLOW"]}, "flow"),
        ({"SeriesDescription": "Angiography 6x6 Flow"}, "flow"),
    ],
)
def test_other_objects_of_the_same_modality_are_skipped(scans, tmp_path, attributes, cause):
    path = changed(save_dicom(tmp_path / "a.dcm", scans), SeriesDescription="Angiography 6x6")
    assert np.array_equal(read(path).array, scans)
    with pytest.raises(NotBScans, match=cause):
        read(changed(path, **attributes))


def test_monochrome1_is_read_as_its_negative_and_written_as_it_came(scans, tmp_path):
    volume = read(changed(save_dicom(tmp_path / "a.dcm", 4095 - scans), PhotometricInterpretation="MONOCHROME1"))
    assert np.array_equal(volume.array, scans)
    write(tmp_path / "b.dcm", volume)
    result = pydicom.dcmread(tmp_path / "b.dcm")
    assert (result.PhotometricInterpretation, result.pixel_array.tolist()) == ("MONOCHROME1", (4095 - scans).tolist())


@pytest.mark.parametrize("in_group", [False, True])
def test_the_rescale_is_kept_in_dicom_and_applied_for_other_formats(scans, tmp_path, in_group):
    dataset, values = pydicom.dcmread(save_dicom(tmp_path / "a.dcm", scans)), pydicom.Dataset()
    values.update({"RescaleSlope": 0.5, "RescaleIntercept": -10})
    if in_group:
        dataset.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence = [values]
    else:
        dataset.update(values)
    dataset.save_as(tmp_path / "a.dcm")
    write(tmp_path / "b.dcm", read(tmp_path / "a.dcm"))
    assert np.array_equal(pydicom.dcmread(tmp_path / "b.dcm").pixel_array, scans)
    write(tmp_path / "c.npy", read(tmp_path / "b.dcm"))
    assert np.array_equal(np.load(tmp_path / "c.npy"), scans * 0.5 - 10)


def test_each_file_of_a_series_has_its_own_rescale(scans, tmp_path):
    paths = [changed(save_dicom(tmp_path / f"{n}.dcm", scans[n]), RescaleSlope=n + 1) for n in range(3)]
    write(tmp_path / "a.npy", read_volumes(paths)[0])
    assert np.array_equal(np.load(tmp_path / "a.npy"), scans[:3] * np.arange(1, 4)[:, None, None])


def test_private_elements_are_left_behind_at_every_depth(scans, tmp_path):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a.dcm", scans))
    for holder in (dataset, dataset.PerFrameFunctionalGroupsSequence[1]):
        holder.private_block(0x0073, "Maker", create=True).add_new(1, "OB", b"raw pixels")
    dataset.save_as(tmp_path / "a.dcm")
    write(tmp_path / "b.dcm", read(tmp_path / "a.dcm"))
    assert b"raw pixels" not in (tmp_path / "b.dcm").read_bytes()


@pytest.mark.parametrize("per_scan", [False, True])
@pytest.mark.parametrize(
    ("heights", "repeats", "spacing"),
    [([0, 0.12, 0.23, 0.35, 0.47, 0.6], None, 0.12), ([0, 1, 2, 4, 5, 6], None, None), ([0, 0, 2, 2, 4, 4], 2, 2)],
)
def test_positions_give_the_spacing_only_where_they_are_even(scans, tmp_path, per_scan, heights, repeats, spacing):
    parts = zip(scans, np.reshape(heights, (6, 1)), strict=True) if per_scan else [(scans, heights)]
    paths = []
    for number, (pixels, places) in enumerate(parts):
        paths.append(save_dicom(tmp_path / f"{number}.dcm", pixels))
        dataset = pydicom.dcmread(paths[-1])
        for frame, place in zip(dataset.PerFrameFunctionalGroupsSequence, places, strict=True):
            frame.PlanePositionSequence[0].ImagePositionPatient = [0, 0, str(place)]
        dataset.save_as(paths[-1])
    (volume,) = read_volumes(paths, repeat_count=repeats)
    assert volume.spacing_of("s") == pytest.approx(spacing)
    assert any("unevenly spaced, from 1 to 2 mm" in note for note in volume.notes) == (spacing is None)


def test_scans_without_an_eye_or_a_sign_make_valid_objects_with_their_own_uids(scans, tmp_path):
    for name, pixels in (("a", scans), ("b", scans[0].astype(np.int16))):
        write(tmp_path / f"{name}.dcm", Volume(pixels, "sdw"[-pixels.ndim :]))
        assert read(tmp_path / f"{name}.dcm").laterality == ""
        assert not errors(tmp_path / f"{name}.dcm")
    assert len({pydicom.dcmread(tmp_path / f"{name}.dcm").SOPInstanceUID for name in "ab"}) == 2


def compressed(path, syntax, frame=bytes(range(200)), **attributes):
    dataset = pydicom.dcmread(save_dicom(path, np.zeros((2, 40, 40), np.uint8)))
    dataset.update({"PixelData": encapsulate([frame] * 2), **attributes})
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    ("syntax", "maker", "cause"),
    [
        *((syntax, "", "cannot be decoded") for syntax in (JPEG2000Lossless, RLELossless, uid.JPEGBaseline8Bit)),
        (uid.JPEGLosslessSV1, "", "cannot be decoded"),
        (uid.JPEGLSLossless, "", "cannot be decoded"),
        (uid.MPEG4HP41, "", "is unsupported; export it uncompressed"),
        (uid.JPEG2000, "Carl Zeiss Meditec", "Zeiss's scrambled DICOM, which is unsupported; export"),
    ],
)
def test_undecodable_pixels_give_one_line_and_nothing_else(tmp_path, capfd, caplog, syntax, maker, cause):
    with pytest.raises(InputError, match=f"^[^\n]*a.dcm: .*{cause}[^\n]*$"):
        read(compressed(tmp_path / "a.dcm", syntax, Manufacturer=maker))
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGExtended12Bit])
def test_a_damaged_jpeg_neither_ends_the_process_nor_passes(small, tmp_path, syntax):
    scan, lossless = small[0, 20:60, :40].copy(), syntax == uid.JPEGLosslessSV1
    frame = imagecodecs.jpeg8_encode(scan, level=1 if lossless else 100, lossless=lossless)
    assert (
        np.abs(read(compressed(tmp_path / "a.dcm", syntax, frame)).array - scan.astype(int)).max() <= 2 - 2 * lossless
    )
    for damaged in (frame[:4] + bytes(30) + frame[34:], frame[:700] + frame[900:]):
        with pytest.raises(InputError, match="cannot be decoded"):
            read(compressed(tmp_path / "a.dcm", syntax, damaged))


def test_a_compression_that_needs_gdcm_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLosslessSV1), "_available", {})
    with pytest.raises(InputError, match=r"a.dcm: needs python-gdcm, .* use Python 3\.14"):
        read(compressed(tmp_path / "a.dcm", uid.JPEGLosslessSV1))
