"""Devices' files, made from simulated scans by the formats' descriptions."""

import struct

import numpy as np
from PIL import Image

from oct_despeckle.simulation.volumes import simulate


def vol(scans, pattern=3):
    """Everything that is not a B-scan's pixels or a size is filled, so that a change to it would show."""
    count, depth, width = scans.shape
    rng, scan_header = np.random.default_rng(0), 256 + 8 * width
    sizes = (width, count, depth, 0.012, 0.05, 0.004, 16, 16, 0.01, 0.01, 30, 0, b"OS", 10**17, pattern, scan_header)
    content = struct.pack("<12s3I3d2I2dId4sQ2i", b"HSF-OCT-103", *sizes) + "Müller".encode("latin-1")
    content = content.ljust(2048, b"\0") + rng.bytes(256)
    for number, scan in enumerate(scans):
        line = struct.pack("<12sI4d2I", b"HSF-BS-103", scan_header, 0, 0.05 * number, 1, 0.05 * number, 2, 256)
        content += line.ljust(256, b"\0") + rng.random(2 * width, np.float32).tobytes() + scan.astype("<f4").tobytes()
    return content + b"a thickness grid"


def heyex(folder, scans, heights):
    def image(kind, name, context=""):
        return (
            f"<Image><ImageType><Type>{kind}</Type></ImageType><OphthalmicAcquisitionContext>{context}"
            f"</OphthalmicAcquisitionContext><ImageData><ExamURL>file:///E:\\Export\\{name}</ExamURL></ImageData></Image>"
        )

    images = [image("LOCALIZER", "FUNDUS.tif")]
    Image.new("L", (64, 64)).save(folder / "FUNDUS.tif")
    for number, (scan, height) in enumerate(zip(scans, heights, strict=True)):
        Image.fromarray(scan).convert("RGB").save(folder / f"{9 - number}f0.TIF")
        ends = (f"<{end}><Coord><X>{x}</X><Y>{height}</Y></Coord></{end}>" for end, x in (("Start", 1), ("End", 7)))
        context = "<ScaleX>0.012</ScaleX><ScaleY>0.004</ScaleY>" + "".join(ends)
        images.append(image("OCT", f"{9 - number}F0.tif", context))
    series = f"<Study><Series><Laterality>R</Laterality>{''.join(images)}</Series></Study>"
    text = f'<?xml version="1.0" encoding="UTF-8"?><HEDX><BODY><Patient><LastName>Müller</LastName>{series}'
    (folder / "export.xml").write_text(f"{text}</Patient></BODY></HEDX>", "latin-1")
    return folder / "export.xml"


def e2e(series, registrations=()):
    """A file with a directory and these series, each an eye and its scans as 16-bit words."""
    chunks = [(0, 2 * index, 0, 10012, floats.tobytes()) for index, floats in enumerate(registrations)]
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


def bioptigen(scans, repeats=1):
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
    header |= {"OBJECTDISTANCE": 0.0, "SCANANGLE": 0.0, "SCANS": count // repeats, "FRAMES": repeats}
    header |= {"DOPPLERFLAG": 0, "CONFIG": b"x"}
    frame = {"FRAMEDATA": b"", "FRAMEDATETIME": bytes(16), "FRAMETIMESTAMP": 0.0, "FRAMELINES": width}
    blocks = [header, *(frame | {"FRAMESAMPLES": scan.T.astype("<u2").tobytes()} for scan in scans)]
    return bytes(6) + b"".join(b"".join(field(*item) for item in block.items()) + bytes(4) for block in blocks)


def write_samples(folder):
    """The files that stand for the reader's own in docs/formats.md."""
    scans = simulate((6, 80, 48), seed=2).noisy
    (folder / "heyex").mkdir(parents=True)
    heyex(folder / "heyex", scans, 0.12 * np.arange(6))
    (folder / "eye.vol").write_bytes(vol((scans / 255) ** 4))
    (folder / "visit.e2e").write_bytes(e2e([(b"R", scans.astype("<u2") * 64 + 45 * 1024)]))
    (folder / "repeats.oct").write_bytes(bioptigen(scans, repeats=3))
