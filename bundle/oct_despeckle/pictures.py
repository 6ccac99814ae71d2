"""Scans in [-1, 1] as pictures for people."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oct_despeckle.arrays import Floats

GAP, CAPTION = 6, 30


def to_picture(unit: Floats) -> Image.Image:
    return Image.fromarray(np.clip(127.5 * (unit + 1), 0, 255).round().astype(np.uint8))


def contact_sheet(columns: Sequence[tuple[str, Floats, Floats | None]]) -> Image.Image:
    """Captioned scans side by side, each above what was removed from it, if that is given."""
    height, width = columns[0][1].shape
    removed = [residual for *_, residual in columns if residual is not None]
    limit = 3 * max((residual.std() for residual in removed), default=0) + 1e-6
    pitch = max(width, 130) + GAP
    sheet = Image.new("L", (len(columns) * pitch - GAP, (CAPTION + height) * (2 if removed else 1)), 255)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, (caption, scan, residual) in enumerate(columns):
        panels = [(caption, scan)] + ([] if residual is None else [("removed", residual / limit)])
        for row, (text, unit) in enumerate(panels):
            draw.text((place * pitch + 4, row * (CAPTION + height) + 5), text, 0, font)
            sheet.paste(to_picture(unit), (place * pitch, row * (CAPTION + height) + CAPTION))
    return sheet


def stacked(sheets: Sequence[Image.Image]) -> Image.Image:
    """One above the other."""
    picture, top = Image.new("L", (max(sheet.width for sheet in sheets), sum(sheet.height for sheet in sheets)), 255), 0
    for sheet in sheets:
        picture.paste(sheet, (0, top))
        top += sheet.height
    return picture
