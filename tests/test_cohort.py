import csv
import errno
import hashlib
import json
import logging
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from helpers import load, python, save_folder, save_nifti, visible_files
from oct_despeckle import __version__, denoise
from oct_despeckle.cli import main
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.cohort.quality import measure
from oct_despeckle.files.formats import nifti
from oct_despeckle.simulation.volumes import simulate


def table(folder):
    with (folder / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {name: (folder / name).read_bytes() for name in visible_files(folder)}


def make_tree(root, small, count):
    for number in range(count):
        save_nifti(root / f"device {number % 2}" / f"eye{number}.nii.gz", np.roll(small, number, axis=2))
    return root


def test_a_tree_is_mirrored_and_the_page_names_nobody(small, tmp_path, refusal, caplog, rng):
    root = tmp_path / "in"
    save_nifti(root / "=Zebedee <b>/OD.nii", small)
    save_folder(root / "Zebedee é/scans", small)
    save_nifti(root / "Zebedee labels.nii", np.broadcast_to(np.arange(80, dtype=np.uint8)[:, None] // 20, small.shape))
    (root / "Zebedee broken.tif").write_bytes(b"II*\0\0")
    with caplog.at_level(logging.INFO):
        assert "2 done, 1 failed, 1 skipped" in refusal("denoise", root, tmp_path / "out")
    assert np.array_equal(load(tmp_path / "out/=Zebedee <b>/OD.nii"), denoise(small))
    assert np.array_equal(load(tmp_path / "out/Zebedee é/scans"), denoise(small))
    rows = table(tmp_path / "out")
    assert [row["status"] for row in rows] == ["failed", "done", "done", "skipped"]
    assert "label map" in rows[3]["cause"]
    assert all((root / row["input"]).exists() for row in rows)
    assert not any(row[name].startswith("=") for row in rows for name in row)
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("data:image/jpeg") == 6
    assert "Zebedee" not in page + caplog.text
    assert str(tmp_path) not in page


def test_strays_change_nothing(small, tmp_path, cli, rng):
    folder = save_folder(tmp_path / "in", small, "Scan_{:03d}.PNG")
    (folder / "Scan_002.PNG").rename(folder / "scan-2.png")
    for name in ("Thumbs.db", "._Scan_001.PNG", "notes.txt"):
        (folder / name).write_bytes(b"stray")
    Image.fromarray(rng.integers(0, 255, (80, 48, 3), np.uint8)).save(folder / "fundus.jpg")
    y, x = np.mgrid[-1:1:90j, -1:1:90j]
    Image.fromarray((200 - 60 * (x**2 + y**2) + rng.normal(0, 5, x.shape)).astype(np.uint8)).save(
        folder / "Scan_000.png"
    )
    cli("denoise", folder, tmp_path / "out")
    assert np.array_equal(load(tmp_path / "out"), denoise(small))
    assert [row["status"] for row in table(tmp_path / "out")] == ["done", "skipped", "skipped"]
    cli("denoise", folder, tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), denoise(small))


def test_folders_are_grouped_into_what_they_hold(small, tmp_path):
    def sizes(folder):
        return [len(source.paths) for source in discover(tmp_path / folder)]

    eyes = [simulate((1, 256, 128), seed=seed, region=("fovea", "nerve_head")[seed % 2]).noisy[0] for seed in range(6)]
    save_folder(tmp_path / "unrelated", eyes)
    save_folder(tmp_path / "mixed", [scan[: 60 + 10 * (number % 3)] for number, scan in enumerate(small)])
    save_folder(tmp_path / "two", small, "visit1_scan{}.png")
    save_folder(tmp_path / "two", small[:4], "visit2_scan{}.png")
    assert (sizes("unrelated"), sizes("mixed"), sizes("two")) == ([1] * 6, [1] * 6, [6, 4])


def test_real_scans_of_different_eyes_are_not_a_volume(real_data, tmp_path):
    scans = [np.asarray(Image.open(path))[:400] for path in sorted(real_data.glob("duke2013/*/frames/3.png"))]
    assert len(discover(save_folder(tmp_path, scans))) == 9


def test_names_that_would_clash_stay_apart(small, tmp_path, cli):
    save_folder(tmp_path / "in", small[:1], "a.png")
    save_folder(tmp_path / "in", small[1:2], "a.jpg")
    cli("denoise", tmp_path / "in", tmp_path / "out", "--t", 0)
    assert len([name for name in visible_files(tmp_path / "out") if name.endswith(".png")]) == 2


def test_the_record_says_how_an_output_was_made(small, tmp_path, cli):
    source = save_nifti(tmp_path / "a.nii", small)
    cli("denoise", source, tmp_path / "b.nii", "--steps", 2)
    record = json.loads((tmp_path / "b.nii.provenance.json").read_text())
    assert record["input_sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert (record["version"], len(record["model_sha256"]), record["settings"]["steps"]) == (__version__, 64, 2)
    assert np.array_equal(denoise(small, t=record["series"][0]["t"], steps=2), load(tmp_path / "b.nii"))


def test_only_unchanged_work_counts_as_finished(small, tmp_path, cli):
    source, output = save_nifti(tmp_path / "a.nii", small), tmp_path / "b.nii"

    def rewritten(*flags):
        before = output.stat().st_ino, output.stat().st_mtime_ns
        cli("denoise", source, output, *flags)
        return (output.stat().st_ino, output.stat().st_mtime_ns) != before

    cli("denoise", source, output)
    assert not rewritten()
    assert rewritten("--t", 20)
    save_nifti(source, small[::-1])
    assert rewritten("--t", 20)
    output.write_bytes(output.read_bytes()[:-1])
    assert rewritten("--t", 20)
    assert np.array_equal(load(output), denoise(small[::-1], t=20))


def test_inputs_and_other_peoples_files_are_never_overwritten(small, tmp_path, cli, refusal):
    folder, other = save_folder(tmp_path / "in", small), save_folder(tmp_path / "other", small[::-1])
    (tmp_path / "link").symlink_to(folder)
    (tmp_path / "hard").mkdir()
    (tmp_path / "hard/3.png").hardlink_to(folder / "3.png")
    before = contents(tmp_path)
    for output in (folder, tmp_path / "link", tmp_path / "hard"):
        assert "never overwritten" in refusal("denoise", folder, output, "--overwrite")
    assert "never overwritten" in refusal("denoise", folder / "1.png", folder, "--overwrite")
    assert "never overwritten" in refusal("preview", folder, folder / "1.png", "--overwrite")
    assert "already exists" in refusal("denoise", folder, other)
    refusal("denoise", folder, folder / "1.png", "--overwrite")
    assert contents(tmp_path) == before
    cli("denoise", folder, other, "--overwrite")
    assert np.array_equal(load(other), denoise(small))


def test_outputs_inside_the_input_are_not_read_back(small, tmp_path, cli):
    make_tree(tmp_path, small, 2)
    for output in ("clean", "clean", "again"):
        cli("denoise", tmp_path, tmp_path / output)
        assert len(table(tmp_path / output)) == 2


def test_a_shorter_volume_leaves_no_stale_scans(small, tmp_path, cli):
    folder = save_folder(tmp_path / "in", small)
    cli("denoise", folder, tmp_path / "out")
    (folder / "6.png").unlink()
    cli("denoise", folder, tmp_path / "out")
    assert np.array_equal(load(tmp_path / "out"), denoise(small[:5]))


def test_a_full_disk_leaves_nothing_half_written_and_the_run_resumes(small, tmp_path, cli, refusal, monkeypatch):
    root = make_tree(tmp_path / "in", small, 3)
    write = nifti.write

    def fill_up(path, volume):
        write(path, volume)
        if path.name == "eye2.nii.gz":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(nifti, "write", fill_up)
        assert "2 done, 1 failed" in refusal("denoise", root, tmp_path / "out")
    assert "No space left" in table(tmp_path / "out")[0]["cause"]
    assert not list((tmp_path / "out").rglob("*eye2*"))
    cli("denoise", root, tmp_path / "out")
    cli("denoise", root, tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_thirty_volumes_with_three_broken_survive_a_kill(small, tmp_path, refusal):
    root = make_tree(tmp_path / "in", small, 30)
    for number in (2, 11, 20):
        path = root / f"device {number % 2}/eye{number}.nii.gz"
        path.write_bytes(path.read_bytes()[:900])
    command = [sys.executable, "-m", "oct_despeckle", "denoise", root, tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(tmp_path.glob("out/*/*.nii.gz"))) < 5:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    first = tmp_path / "out/device 0/eye0.nii.gz"
    written = first.stat().st_mtime_ns
    assert len(list(tmp_path.glob("out/*/*.nii.gz"))) < 27
    for output in ("out", "fresh"):
        assert "27 done, 3 failed" in refusal("denoise", root, tmp_path / output)
    assert first.stat().st_mtime_ns == written
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")
    assert not list(tmp_path.rglob("*.partial/*"))


def test_two_ranks_share_the_volumes(small, tmp_path):
    root = make_tree(tmp_path / "in", small, 5)
    result = python("-m", "oct_despeckle", "denoise", root, tmp_path / "out", "--device", "cpu", ranks=2)
    assert result.returncode == 0, result.stderr
    assert [result.stderr.count(f"Case {number} of 5") for number in range(1, 6)] == [1] * 5
    assert [row["status"] for row in table(tmp_path / "out")] == ["done"] * 5
    assert (
        np.abs(load(tmp_path / "out/device 1/eye3.nii.gz") - denoise(np.roll(small, 3, axis=2)).astype(int)).max() <= 1
    )


def test_the_report_tells_blur_from_despeckling(eye):
    blurred = gaussian_filter(eye.noisy.astype(float), (0, 5, 5)) + 5
    good, bad = measure(eye.noisy, eye.truth), measure(eye.noisy, blurred)
    assert abs(good["residual_structure"]) < 0.1 < 0.3 < bad["residual_structure"]
    five_grey_levels = 500 / np.ptp(np.percentile(eye.noisy, [0.1, 99.9]))
    assert (good["mean_shift"], bad["mean_shift"]) == pytest.approx((0, five_grey_levels), abs=0.2)


def test_inspect_lists_volumes_and_what_cannot_be_read(small, tmp_path, capsys):
    make_tree(tmp_path, small, 1)
    (tmp_path / "bad.nii").write_bytes(b"")
    assert main(["inspect", str(tmp_path)]) == 1
    _, bad, good = capsys.readouterr().out.splitlines()
    assert "UNREADABLE" in bad
    assert "48 x 80 x 6" in good
    assert "wds" in good


def test_preview_draws_what_denoise_gives(eye, tmp_path, cli):
    cli("preview", save_nifti(tmp_path / "a.nii", eye.noisy), tmp_path / "p.png", "--t", 20, "auto", "--scan", 3)
    sheet = np.asarray(Image.open(tmp_path / "p.png"))
    assert sheet.shape == (380, 402)
    assert np.corrcoef(sheet[30:190, 272:400].ravel(), denoise(eye.noisy)[2].ravel())[0, 1] > 0.9999


def test_axes_given_for_a_tree_leave_pictures_alone(small, tmp_path, cli):
    save_nifti(tmp_path / "in/a.nii", small)
    save_folder(tmp_path / "in/b", small)
    cli("denoise", tmp_path / "in", tmp_path / "out", "--axes", "wds")
    for name in ("a.nii", "b"):
        assert np.array_equal(load(tmp_path / "out" / name), denoise(small))
