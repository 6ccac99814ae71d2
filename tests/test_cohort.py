import hashlib
import json
import logging
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from pydicom.uid import generate_uid

from helpers import load, make_tree, python, save_dicom, save_folder, save_nifti, table
from oct_despeckle import __version__, denoise
from oct_despeckle.cli import main
from oct_despeckle.cohort.discovery import discover
from oct_despeckle.simulation.volumes import simulate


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
    assert page.count('id="pictures-') == 2
    assert "Zebedee" not in page + (tmp_path / "out/methods.txt").read_text()
    (named,) = [line for line in caplog.messages if "Zebedee" in line]
    assert "Zebedee broken.tif: truncated or damaged" in named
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


def test_the_record_says_how_an_output_was_made(small, tmp_path, cli):
    source = save_nifti(tmp_path / "a.nii", small)
    cli("denoise", source, tmp_path / "b.nii", "--steps", 2)
    record = json.loads((tmp_path / "b.nii.provenance.json").read_text())
    assert record["input_sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert (record["version"], len(record["model_sha256"]), record["settings"]["steps"]) == (__version__, 64, 2)
    assert np.array_equal(denoise(small, t=record["series"][0]["t"], steps=2), load(tmp_path / "b.nii"))


def test_outputs_inside_the_input_are_not_read_back(small, tmp_path, cli):
    make_tree(tmp_path, small, 2)
    for output in ("clean", "clean", "again"):
        cli("denoise", tmp_path, tmp_path / output)
        assert len(table(tmp_path / output)) == 2


def test_two_ranks_share_the_volumes(small, tmp_path):
    root = make_tree(tmp_path / "in", small, 5)
    result = python("-m", "oct_despeckle", "denoise", root, tmp_path / "out", "--device", "cpu", ranks=2)
    assert result.returncode == 0, result.stderr
    assert [result.stderr.count(f"Case {number} of 5") for number in range(1, 6)] == [1] * 5
    assert [row["status"] for row in table(tmp_path / "out")] == ["done"] * 5
    assert (
        np.abs(load(tmp_path / "out/device 1/eye3.nii.gz") - denoise(np.roll(small, 3, axis=2)).astype(int)).max() <= 1
    )


def test_inspect_lists_volumes_and_what_cannot_be_read(small, tmp_path, capsys):
    make_tree(tmp_path, small, 1)
    (tmp_path / "bad.nii").write_bytes(b"")
    assert main(["inspect", str(tmp_path)]) == 1
    _, bad, good = capsys.readouterr().out.splitlines()
    assert "UNREADABLE" in bad
    assert "48 x 80 x 6" in good
    assert "wds" in good


def test_inspect_and_preview_take_the_scale_that_a_refusal_asks_for(small, tmp_path, cli, capsys):
    source, pictures = save_nifti(tmp_path / "a.nii", small), set()
    for scale in ("log", "linear"):
        cli("inspect", source, "--scale", scale)
        assert ("of log" in capsys.readouterr().out) == (scale == "linear")
        cli("preview", source, tmp_path / "p.png", "--scale", scale, "--t", "auto")
        pictures.add((tmp_path / "p.png").read_bytes())
    assert len(pictures) == 2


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


def test_files_that_are_no_scans_have_a_row_and_a_link_hides_no_folder(small, tmp_path, cli):
    root = tmp_path / "in"
    save_folder(root / "visit1", small)
    save_nifti(tmp_path / "elsewhere/a.nii", small)
    for name, target in (("latest", "visit1"), ("linked", "../elsewhere"), ("up", "..")):
        (root / name).symlink_to(target)
    (root / "clip.avi").write_bytes(b"RIFF")
    os.mkfifo(root / "pipe.nii")
    cli("denoise", root, tmp_path / "out", "--t", 0)
    assert {row["input"]: (row["status"], row["files"]) for row in table(tmp_path / "out")} == {
        "./visit1/1.png": ("done", "6"),
        "./linked/a.nii": ("done", "1"),
        **{f"./{name}": ("skipped", "1") for name in ("latest", "up", "clip.avi", "pipe.nii")},
    }


@pytest.mark.parametrize("number", [0, 30, 70])
def test_a_colour_picture_among_the_scans_is_skipped_alone(small, tmp_path, cli, rng, number):
    folder = save_folder(tmp_path / "in", small, "{}1.png")
    Image.fromarray(rng.integers(0, 255, (80, 48, 3), np.uint8)).save(folder / f"{number}.png")
    cli("denoise", folder, tmp_path / "out", "--t", 0)
    assert [(row["status"], row["files"]) for row in table(tmp_path / "out")] == [("done", "6"), ("skipped", "1")]
    assert np.array_equal(load(tmp_path / "out"), small)


def test_a_scan_of_another_size_is_never_left_out_silently(small, tmp_path, cli, refusal, caplog):
    folder = save_folder(tmp_path / "in", [*small, small[0, :, :40]])
    assert "7.png: its size differs" in refusal("denoise", folder, tmp_path / "out.npy")
    cli("denoise", folder, tmp_path / "out", "--t", 0)
    assert {row["input"]: "size differs" in row["notes"] for row in table(tmp_path / "out")} == {
        "./1.png": False,
        "./7.png": True,
    }
    (folder / "7.png").rename(folder / "extra.png")
    cli("denoise", folder, tmp_path / "out.npy", "--t", 0)
    assert "extra.png: left out" in caplog.text


def test_scans_that_differ_in_width_say_why_they_are_no_volume(small, tmp_path, cli, refusal, caplog):
    folder = save_folder(tmp_path / "in", [scan[:, : 48 - number % 3] for number, scan in enumerate(small)])
    cli("denoise", folder, tmp_path / "out", "--t", 0)
    assert caplog.text.count("differ in size") == 6
    assert "differ in size" in refusal("denoise", folder, tmp_path / "out.npy")


def test_a_dicom_series_in_two_folders_is_one_volume_and_its_copy_another(small, tmp_path, cli):
    series = generate_uid()
    for number, scan in enumerate(small):
        (folder := tmp_path / f"in/disc{number % 2}").mkdir(parents=True, exist_ok=True)
        save_dicom(folder / f"IM{number // 2}", scan, series, number + 1)
    cli("denoise", tmp_path / "in", tmp_path / "out", "--t", 0)
    assert np.array_equal(load(tmp_path / "out"), small)
    shutil.copytree(tmp_path / "out", tmp_path / "copies/a")
    shutil.copytree(tmp_path / "out", tmp_path / "copies/b")
    assert [len(source.paths) for source in discover(tmp_path / "copies")] == [6, 6]


def test_a_cause_that_starts_like_a_formula_stays_text(small, tmp_path, refusal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (make_tree(tmp_path / "=cmd", small, 1) / "broken.nii").touch()
    refusal("denoise", "=cmd", "out", "--t", 0)
    assert table(tmp_path / "out")[0]["cause"] == "'=cmd/broken.nii: the file is empty"
