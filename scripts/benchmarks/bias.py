"""Does despeckling bias layer thickness or lesion counts? Single simulated scans, 3.4 µm a row, with known truth."""

import numpy as np
from common import print_table
from scipy.ndimage import gaussian_filter, gaussian_filter1d, label

from oct_despeckle import denoise
from oct_despeckle.arrays import Array, Floats
from oct_despeckle.evaluation.metrics import lesion_grid, share_kept
from oct_despeckle.simulation.volumes import Simulated, simulate

SHAPE = (3, 320, 384)
PEAK, THRESHOLD = 70, 30  # grey levels


def boundary(scans: Floats, near: Floats) -> Floats:
    """The centre of the rise in brightness within four rows of `near`."""
    rows = np.round(near).astype(int)[:, None] + np.arange(-4, 5)[:, None]
    rise = np.maximum(np.take_along_axis(gaussian_filter1d(scans, 0.7, axis=1, order=1), rows, axis=1), 0) ** 2 + 1e-9
    return (rise * rows).sum(axis=1) / rise.sum(axis=1)


def thickness_error(scans: Array, made: Simulated) -> Floats:
    """From the inner limiting membrane to the ellipsoid zone, in µm, less the same measurement of the truth."""
    measured, true = (
        boundary(image.astype(float), made.tops["ez"]) - boundary(image.astype(float), made.tops["rnfl"])
        for image in (scans, made.truth)
    )
    return 1000 * made.spacing_mm[1] * (measured - true)


def count(scans: Array, truth: Floats, spots: Floats) -> Array:
    """Missed and false lesions, for a detector that knows the true anatomy and smooths by one pixel."""
    found = gaussian_filter(scans - truth, 1, axes=(1, 2)) > THRESHOLD
    centres, near = spots > 0.99 * PEAK, spots > 0.02 * PEAK
    false = sum(label(scan & ~near)[1] for scan in found)
    return np.array([100 * (1 - found[:, centres].mean()), false / len(scans)])


def measurements() -> None:
    rows, spots = [], lesion_grid(SHAPE[1:], PEAK, 1.5)
    for snr_db in (18, 26, 34):
        for disease in ("healthy", "drusen", "cysts"):
            eyes = [
                simulate(SHAPE, seed=seed, snr_db=snr_db, spacing_um=300, diseases={disease} - {"healthy"})
                for seed in (200, 201)
            ]
            row: dict[str, object] = {"SNR, dB": snr_db, "eye": disease}
            for name, method in (
                ("raw", lambda scans: scans),
                ("despeckled", lambda scans: denoise(scans, context=False)),
            ):
                errors = np.array([thickness_error(method(made.noisy), made) for made in eyes])
                missed, false = np.mean([count(method(made.noisy + spots), made.truth, spots) for made in eyes], axis=0)
                row[f"thickness error, {name}, µm"] = f"{errors.mean():+.1f} ± {errors.std():.1f}"
                row[f"missed and false, {name}"] = f"{missed:.0f} %, {false:.1f}"
            rows.append(row)
    print_table(rows)


def smallest_lesion() -> None:
    scans, rows = simulate(SHAPE, seed=202, spacing_um=300).noisy.astype(np.float32), []
    plain = denoise(scans, context=False)
    for peak_db in (7, 10, 14):
        row: dict[str, object] = {"contrast kept, by peak and width": f"{peak_db} dB"}
        for width in (2, 3, 4, 6):
            spots = lesion_grid(
                SHAPE[1:], peak_db * 5.6, width / 2.355
            )  # 5.6 grey levels a dB; full width at half height
            row[f"{width} pixels"] = share_kept(denoise(scans + spots, context=False) - plain, spots)
        rows.append(row)
    print_table(rows)


def faint_specks() -> None:
    """Spots 15 grey levels above or below their surroundings, where the truth is smooth, in a dense volume."""

    def detail(scans: Array) -> Floats:
        return scans - gaussian_filter(scans.astype(float), (0, 3, 3))

    rows = []
    for snr_db in (18, 26, 34):
        made, row = simulate((7, *SHAPE[1:]), seed=203, snr_db=snr_db), dict[str, object]({"SNR, dB": snr_db})
        for name, context in (("scan by scan", False), ("with context", True)):
            error = gaussian_filter(detail(denoise(made.noisy, context=context) - made.truth), (0, 0.7, 0.7))
            specks = (np.abs(error) > 15) & (np.abs(detail(made.truth)) < 2)
            row[f"specks a scan, {name}"] = f"{np.mean([label(scan)[1] for scan in specks]):.1f}"
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    measurements()
    smallest_lesion()
    faint_specks()
