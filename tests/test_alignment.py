"""How neighbours are brought to a scan, by whole pixels."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from oct_despeckle.align.context import Scan, find_shifts, shift_columns, slide
from oct_despeckle.align.neighbours import Neighbourhood
from oct_despeckle.align.sideways import find_jumps
from oct_despeckle.simulation.speckle import Speckle
from oct_despeckle.simulation.volumes import simulate
from oct_despeckle.workers import Crew


@pytest.fixture(scope="module")
def dense():
    return simulate((21, 160, 256), seed=6, motion_px=0, speckle=Speckle(looks=2))


def stacks(scans, offsets, wanted=None, crew=None):
    """(scans, 1 + offsets, rows, columns), and which neighbours exist."""
    scans = torch.from_numpy(np.array(scans, np.float32))
    wanted = wanted or range(len(scans))
    out = torch.full((len(wanted), 1 + len(offsets), *scans.shape[1:]), torch.nan)
    present = Neighbourhood(scans, wanted, offsets, crew or Crew()).stack(wanted, out.flatten(0, 1))
    return out.numpy(), present.numpy()


def test_columns_move_by_whole_pixels_and_bring_in_reflections(rng):
    scan, shifts = rng.random((9, 6), np.float32), np.array([0, 1.4, -2.6, 8, -8, 50])
    padded = np.pad(scan, ((8, 8), (0, 0)), "reflect")
    expected = [padded[8 + shift :, column][:9] for column, shift in enumerate([0, 1, -3, 8, -8, 8])]
    np.testing.assert_array_equal(shift_columns(scan, shifts).T, expected)
    np.testing.assert_array_equal(slide(scan, 2), scan[:, [2, 3, 4, 5, 4, 3]])


def test_a_scan_comes_first_as_it_is_and_missing_neighbours_are_zero(small):
    out, present = stacks(small, (-2, -1, 1, 2))
    np.testing.assert_array_equal(out[:, 0], small)
    assert present.tolist() == [[0 <= index + offset < 6 for offset in (-2, -1, 1, 2)] for index in range(6)]
    assert out[:, 1:].any(axis=(2, 3)).tolist() == present.tolist()


def test_a_neighbour_is_brought_to_the_targets_depth_tilt_and_brightness(dense):
    truth = dense.truth[10]
    moved = np.stack([np.roll(column, round(3 + 8 * x / 256)) for x, column in enumerate(truth.T)], axis=1) - 15
    for out in stacks([moved, truth, moved], (-1, 1))[0][1, 1:]:
        assert np.median(np.abs(out - truth)[20:-20]) < 0.5
    np.testing.assert_allclose(stacks([truth, truth - 15], (1,))[0][0, 1], truth, atol=1e-3)


def test_a_blank_border_does_not_hold_a_neighbour_in_place(dense):
    target, neighbour = dense.noisy[9].astype("f4"), np.roll(dense.noisy[10], 7, axis=0).astype("f4")
    target[-25:] = neighbour[-25:] = 600
    assert np.median(find_shifts(Scan(target), Scan(neighbour))[0]) == pytest.approx(7, abs=1)


@pytest.mark.parametrize("jump", [-17, 6])
def test_a_sideways_jump_is_found_and_none_is_imagined(dense, jump):
    scans = dense.noisy.astype(np.float32)
    pairs = [(scans[9], slide(scans[10], -jump)), *pairwise(scans)]
    aligned = [(a, shift_columns(b, find_shifts(Scan(a), Scan(b))[0])) for a, b in pairs]
    assert find_jumps(*torch.from_numpy(np.array(aligned)).unbind(1)).tolist() == [jump] + [0] * 20


def test_neighbours_beyond_a_jump_are_moved_back_in_both_directions(dense):
    scans = dense.noisy[8:13].astype(np.float32)
    scans[3:] = [np.roll(slide(scan, 11), 6, axis=0) for scan in scans[3:]]
    out, inside = stacks(scans, (-2, 2))[0], np.s_[20:-20, 20:-20]
    assert np.median(np.abs(out[1, 2] - dense.noisy[11])[inside]) < 1.5
    assert np.median(np.abs(out[4, 1] - np.roll(slide(dense.noisy[10], 11), 6, axis=0))[inside]) < 1.5


def test_a_jump_that_came_back_unnoticed_is_not_followed(dense):
    scans = dense.noisy[8:12].astype(np.float32)
    scans[1], scans[2] = slide(scans[1], 11), 0
    assert np.median(np.abs(stacks(scans, (3,))[0][0, 1] - scans[3])[20:-20]) < 1.5


def test_alignment_does_not_depend_on_how_the_work_is_divided(dense):
    scans = dense.noisy[:8].astype(np.float32)
    scans[5:] = [slide(scan, -9) for scan in scans[5:]]
    whole = stacks(scans, (-2, -1, 1, 2), crew=Crew(1, 10**9))[0]
    np.testing.assert_allclose(stacks(scans[1:], (-2, -1, 1, 2), range(2, 5), Crew(2, 1))[0], whole[3:6], atol=1e-3)
