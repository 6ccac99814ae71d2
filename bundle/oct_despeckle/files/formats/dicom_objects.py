"""The DICOM objects that we write, less their pixels. UIDs are hashes, so the same job always gives the same file."""

from copy import deepcopy
from typing import Any

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, OphthalmicTomographyImageStorage, generate_uid

from oct_despeckle.errors import InputError
from oct_despeckle.files.volume import Spacing, Volume

#: These describe the source's pixels or vouch for its bytes.
STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "EncapsulatedPixelDataValueTotalLength",
    "PlanarConfiguration",
    "DigitalSignaturesSequence",
    "MACParametersSequence",
)
#: These say what the source's stored values mean, and how to show them.
GREY_SCALE = (
    *("RescaleSlope", "RescaleIntercept", "RescaleType", "PixelValueTransformationSequence"),
    *("WindowCenter", "WindowWidth", "VOILUTSequence", "FrameVOILUTSequence", "BitsStored"),
)
DESCRIPTION = "Processed by oct-despeckle, for research only"


def _item(**attributes: Any) -> Any:
    item: Any = Dataset()
    item.update(attributes)
    return item


def _code(value: str, scheme: str, meaning: str) -> list[Any]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _uid(*parts: str) -> str:
    return generate_uid(entropy_srcs=list(parts))


def _explicit_little_endian(dataset: Any) -> Any:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _derivation(source: Any, **frame: int) -> list[Any]:
    image = _item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID, **frame)
    image.PurposeOfReferenceCodeSequence = _code("121322", "DCM", "Source image for image processing operation")
    image.SpatialLocationsPreserved = "YES"
    how = _code("113087", "DCM", "Smoothing")
    return [_item(DerivationDescription=DESCRIPTION, DerivationCodeSequence=how, SourceImageSequence=[image])]


def derive(sources: list[Any], derivation: str, count: int) -> Any:
    """A new instance in a new series, with the patient, study, eye and geometry of its sources, which it refers to.

    It has `count` frames: those of the sources, or the first of each run of repeats. Private elements are left out,
    since makers keep copies of the raw pixels in them.
    """
    source, derivation = sources[0], f"{derivation} {len(sources)}"
    dataset: Any = Dataset()
    for element in source:  # element by element, which sheds the source's encoding
        if element.keyword not in STALE and not element.is_private:
            dataset.add(deepcopy(element))
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
        if keyword in source:
            setattr(dataset, keyword, _uid(source.get(keyword), derivation))
    kind = source.get("ImageType") or ["", "PRIMARY"]
    dataset.ImageType = ["DERIVED", *(["PRIMARY"] if isinstance(kind, str) else kind[1:])]
    dataset.SeriesDescription = f"{source.get('SeriesDescription') or ''} despeckled".strip()[-64:]
    dataset.SeriesNumber = (int(source.get("SeriesNumber") or 0) + 1000) % 2**31
    if "AcquisitionDuration" in dataset:  # only an original may have one
        del dataset.AcquisitionDuration

    frames = []
    for file in sources:
        groups = deepcopy(list(file.get("PerFrameFunctionalGroupsSequence", []))) or [_item() for _ in sources[1:2]]
        for number, frame in enumerate(groups, 1):
            frame.DerivationImageSequence = _derivation(
                file, **({"ReferencedFrameNumber": number} if groups[1:] else {})
            )
        frames += groups
    for shared in dataset.get("SharedFunctionalGroupsSequence", []):
        shared.pop("DerivationImageSequence", None)
    kept = frames[:: max(1, len(frames) // count)]
    if frames and len(kept) != count:
        raise InputError(f"its DICOM header describes {len(frames)} scans, not {count}; use .nii or .tif")
    dataset.update({"PerFrameFunctionalGroupsSequence": kept} if kept else _derivation(source)[0])
    dataset.remove_private_tags()
    instances = [_item(ReferencedSOPClassUID=s.SOPClassUID, ReferencedSOPInstanceUID=s.SOPInstanceUID) for s in sources]
    series = _item(SeriesInstanceUID=source.get("SeriesInstanceUID"), ReferencedInstanceSequence=instances)
    dataset.ReferencedSeriesSequence = [*dataset.get("ReferencedSeriesSequence", []), series]
    return _explicit_little_endian(dataset)


def _holders(dataset: Any) -> list[Any]:
    """The object and its functional groups."""
    groups = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
    return [dataset, *(item for keyword in groups for item in dataset.get(keyword, []))]


def forget_grey_scale(dataset: Any) -> None:
    for holder in _holders(dataset):
        for keyword in GREY_SCALE:
            holder.pop(keyword, None)


def state_spacing(dataset: Any, scan: float | None, in_plane: Spacing) -> None:
    """Sets those that are given, wherever the object keeps its measures."""
    measures: dict[str, Any] = {"SpacingBetweenSlices": f"{scan:.9g}"} if scan else {}
    if in_plane and all(in_plane):
        measures["PixelSpacing"] = [f"{step:.9g}" for step in in_plane]
    items = [item for holder in _holders(dataset) for item in holder.get("PixelMeasuresSequence", [])]
    for item in items or [dataset]:
        item.update(measures)


def new_object(volume: Volume, count: int) -> Any:
    """For scans from another format. The patient is left blank, and dates that must be there are 1900-01-01."""
    empty = "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber "
    empty += "ReferringPhysicianName AxialLengthOfTheEye HorizontalFieldOfView EmmetropicMagnification "
    empty += "IntraOcularPressure PupilDilated PositionReferenceIndicator"
    lists = "AcquisitionContextSequence RefractiveStateSequence LightPathFilterTypeStackCodeSequence"
    dataset = _item(**dict.fromkeys(empty.split()), **{keyword: [] for keyword in lists.split()})
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
        setattr(dataset, keyword, _uid(keyword, volume.derivation))
    eye, dimensions = _code("81745001", "SCT", "Eye"), _uid("dimensions", volume.derivation)
    scan, down, across = (volume.spacing_of(letter) for letter in "sdw")
    measures = _item(PixelSpacing=[f"{down:.9g}", f"{across:.9g}"]) if down and across else _item()
    if scan:
        measures.SliceThickness = f"{scan:.9g}"
    side = volume.laterality or "B"  # the standard demands one and has no "unknown"; "both" at least names no wrong eye
    anatomy = _item(FrameLaterality=side, AnatomicRegionSequence=eye)
    dataset.update(
        {
            "SOPClassUID": OphthalmicTomographyImageStorage,
            "Modality": "OPT",
            "ImageType": ["DERIVED", "PRIMARY"],
            "SeriesDescription": DESCRIPTION,
            "ImageLaterality": side,
            **({} if volume.laterality else {"ImageComments": "The eye is not known."}),
            "AnatomicRegionSequence": eye,
            "ContentDate": "19000101",
            "ContentTime": "000000",
            "AcquisitionDateTime": "19000101000000",
            "BurnedInAnnotation": "NO",
            "LossyImageCompression": "00",
            "PresentationLUTShape": "IDENTITY",
            "ConcatenationFrameOffsetNumber": 0,
            "InConcatenationNumber": 1,
            "InConcatenationTotalNumber": 1,
            "DetectorType": "INT",
            "AcquisitionDeviceTypeCodeSequence": _code("392012008", "SCT", "Optical Coherence Tomography Scanner"),
            **dict.fromkeys(("SeriesNumber", "InstanceNumber", "AcquisitionNumber"), 1),
            **dict.fromkeys(("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber"), "unknown"),
            "SoftwareVersions": "oct-despeckle",
            "DimensionOrganizationSequence": [_item(DimensionOrganizationUID=dimensions)],
            "DimensionIndexSequence": [
                _item(
                    DimensionOrganizationUID=dimensions,
                    DimensionIndexPointer="InStackPositionNumber",
                    FunctionalGroupPointer="FrameContentSequence",
                )
            ],
            "SharedFunctionalGroupsSequence": [
                _item(
                    PixelMeasuresSequence=[measures],
                    FrameAnatomySequence=[anatomy],
                    PlaneOrientationSequence=[_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
                )
            ],
            "PerFrameFunctionalGroupsSequence": [
                _item(
                    FrameContentSequence=[_item(StackID="1", InStackPositionNumber=n, DimensionIndexValues=n)],
                    PlanePositionSequence=[_item(ImagePositionPatient=[0, 0, f"{(n - 1) * (scan or 0):.9g}"])],
                )
                for n in range(1, count + 1)
            ],
        }
    )
    return _explicit_little_endian(dataset)
