"""The pictures that the report shows of a result, as JPEG data addresses."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import median_filter

from oct_despeckle.arrays import Floats
from oct_despeckle.cohort.quality import levels, surface, tissue_level, under
from oct_despeckle.cohort.review import Processed
from oct_despeckle.pictures import to_picture

#: Scans are shown at full resolution up to this many pixels a side.
LONGEST_SIDE = 4096
#: High enough to leave speckle as it is, to the eye.
JPEG_QUALITY = 70
#: Fewer scans make no en-face picture, and more are thinned to this many.
EN_FACE_SCANS = (8, 512)
#: The slab starts this many rows under the surface, and has this share of a scan's rows: about the nerve fibres.
SLAB_START, SLAB_SHARE = 2, 0.015


def _address(unit: Floats) -> str:
    picture, buffer = to_picture(unit), io.BytesIO()
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BOX)
    picture.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _scan(series: Processed, index: int) -> dict[str, Any]:
    noisy, clean = (levels(side[0, index], series.scales[0]) for side in (series.before, series.after))
    removed = noisy - clean
    views = {"before": noisy, "after": clean, "removed": removed / (3 * removed.std() + 1e-6)}
    facts: dict[str, Any] = {"number": index + 1}
    if series.error is not None:
        error = np.nan_to_num(series.error[0, index]) * abs(series.volume.rescale[0])
        facts["error_limit"] = limit = float(f"{np.percentile(error[::4, ::4], 99.5):.2g}") or 1.0
        views["error"] = 2 * error / limit - 1
    return facts | {name: _address(unit) for name, unit in views.items()}


def _en_face(series: Processed) -> dict[str, Any]:
    scans, rows, columns = series.before.shape[1:]
    depth, lines = max(2, round(SLAB_SHARE * rows)), []
    for index in range(0, scans, -(-scans // EN_FACE_SCANS[1])):
        clean = levels(series.after[0, index], series.scales[0])
        top = median_filter(surface(clean, tissue_level(clean[::2, ::8])[1]), 15) + SLAB_START
        slabs = levels(under(series.before[0, index], top, depth), series.scales[0]), under(clean, top, depth)
        lines.append([slab.mean(axis=0) for slab in slabs])
    before, after = np.array(lines).swapaxes(0, 1)
    low, high = np.percentile(before, [1, 99])
    pictures = {"before": before, "after": after}
    between, across = series.volume.spacing_of("s"), series.volume.spacing_of("w")
    height = np.clip(scans * between / across if between and across else scans, columns / 4, 2 * columns)
    stretched = {name: _address(2 * (slab - low) / (high - low + 1e-6) - 1) for name, slab in pictures.items()}
    return stretched | {"size": [round(float(height)), columns]}


def draw(series: Processed, worst_scan: int | None) -> dict[str, Any]:
    """Three scans of the first repeat and an en-face slab. The worst scan, if there is one, is shown first."""
    count, rows, columns = series.before.shape[1:]
    first = count // 2 if worst_scan is None else worst_scan - 1
    indices = sorted({count // 5, first, count * 4 // 5})
    return {
        "count": count,
        "size": [rows, columns],
        "scans": [_scan(series, index) | {"first": index == first} for index in indices],
        "en_face": _en_face(series) if count >= EN_FACE_SCANS[0] and min(rows, columns) > 1 else None,
    }
