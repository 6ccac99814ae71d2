"""An output is replaced only if it is unchanged and came from the same input, however runs are repeated or killed."""

import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from helpers import contents, load, make_tree, save_folder, save_nifti, table, visible_files
from oct_despeckle import denoise
from oct_despeckle.cli import main
from oct_despeckle.cohort.run import RUN_LOCK
from oct_despeckle.files.atomic import locked, staged, workspace, write_text
from oct_despeckle.files.formats import nifti
from oct_despeckle.files.reading import read_volumes
from oct_despeckle.files.registry import extension
from oct_despeckle.locations import BUNDLE_ROOT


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


def test_a_rerun_clears_what_a_kill_just_after_publishing_left(small, tmp_path, cli):
    source, output = save_nifti(tmp_path / "a.nii", small), tmp_path / "b.nii"
    cli("denoise", source, output)
    written, (record,) = output.stat().st_mtime_ns, tmp_path.glob("*.provenance.json")
    with workspace(record) as left:
        pass
    (left / "result-0").mkdir(parents=True)
    cli("denoise", source, output)
    assert output.stat().st_mtime_ns == written
    assert not list(tmp_path.glob("*.partial"))


def test_only_unchanged_work_counts_as_finished(small, tmp_path, cli):
    source, output = save_nifti(tmp_path / "a.nii", small), tmp_path / "b.nii"

    def rewritten(*flags):
        before = output.stat().st_ino, output.stat().st_mtime_ns
        cli("denoise", source, output, *flags)
        return (output.stat().st_ino, output.stat().st_mtime_ns) != before

    cli("denoise", source, output)
    assert not rewritten()
    assert not rewritten("--batch-size", 2)
    assert rewritten("--t", 20)
    save_nifti(source, small[::-1])
    assert rewritten("--t", 20)
    assert np.array_equal(load(output), denoise(small[::-1], t=20))
    source = source.rename(tmp_path / "moved.nii")
    assert rewritten("--t", 21)
    model = shutil.copytree(BUNDLE_ROOT / "models", tmp_path / "model")
    assert not rewritten("--t", 21, "--model", model)
    (model / "model.json").write_text((model / "model.json").read_text() + "\n")
    assert rewritten("--t", 21, "--model", model)


def test_other_eyes_edited_outputs_and_the_rest_of_a_volume_stay(small, tmp_path, cli, refusal):
    right, left, out = save_folder(tmp_path / "od", small), save_folder(tmp_path / "os", small[::-1]), tmp_path / "out"
    cli("denoise", right, out, "--t", 0)
    before = contents(out)
    for source in (left, right / "1.png", right / "3.png"):
        assert "result of another input" in refusal("denoise", source, out)
    assert contents(out) == before
    cli("denoise", right / "1.png", out, "--overwrite")
    assert all(contents(out)[f"{number}.png"] == before[f"{number}.png"] for number in range(2, 7))
    cli("denoise", right, out)
    assert np.array_equal(load(out), denoise(small))
    assert [path.name for path in out.glob("*.json")] == ["1.png.provenance.json"]
    (out / "4.png").write_bytes(b"annotated")
    assert "4.png: already exists and has changed" in refusal("denoise", right, out)
    assert (out / "4.png").read_bytes() == b"annotated"


def test_a_volume_may_lose_its_first_scan_or_fall_apart(small, tmp_path, cli):
    folder, out = save_folder(tmp_path / "in", small), tmp_path / "out"
    cli("denoise", folder, out, "--t", 0)
    (folder / "1.png").unlink()
    cli("denoise", folder, out, "--t", 0)
    assert visible_files(out) == ["2.png", "2.png.provenance.json", "3.png", "4.png", "5.png", "6.png"]
    for number in range(2, 7):
        Image.fromarray(small[0, :, number:]).save(folder / f"{number}.png")
    cli("denoise", folder, out, "--t", 0)
    assert [load(out / f"{number}.png").shape[-1] for number in range(2, 7)] == [46, 45, 44, 43, 42]
    assert not list(out.glob(".*.json"))


def test_results_stay_when_their_scans_leave_a_volume_or_break(small, tmp_path, cli):
    folder, out = save_folder(tmp_path / "in", small), tmp_path / "out"
    cli("denoise", folder, out, "--t", 0)
    before = contents(out)
    save_folder(
        folder, [np.full((20, 20, 3), (200, 40, 0), np.uint8)], "6.png"
    )  # no scan any more, and so a case of its own
    cli("denoise", folder, out, "--t", 0)
    assert contents(out)["6.png"] == before["6.png"]
    for number in range(2, 7):
        (folder / f"{number}.png").unlink()
    cli("denoise", folder, out, "--t", 0)
    assert np.array_equal(load(out), small)


def as_of_0_2(path):
    """The record as release 0.2.0 wrote it."""
    record = json.loads(path.read_text())
    kept = {key: record[key] for key in ("model_sha256", "settings", "input_sha256", "outputs", "output_sha256")}
    path.write_text(json.dumps({"version": "0.2.0", **kept, "series": [{"shape": [6, 80, 48], "t": 0}]}))


def test_records_of_0_2_still_count(small, tmp_path, cli, refusal):
    folder, out = save_folder(tmp_path / "in", small), tmp_path / "out"
    cli("denoise", folder, out, "--t", 0)
    as_of_0_2(out / "1.png.provenance.json")
    assert "another input" in refusal("denoise", save_folder(tmp_path / "other", small[::-1]), out)
    cli("denoise", folder, out)
    assert np.array_equal(load(out), denoise(small))
    as_of_0_2(out / "1.png.provenance.json")
    (out / "5.png").write_bytes(b"annotated")
    assert "has changed" in refusal("denoise", folder, out)


def test_a_record_cannot_claim_files_outside_its_folder(small, tmp_path, cli):
    source, record_path = save_nifti(tmp_path / "a.nii", small), tmp_path / "out/a.nii.provenance.json"
    cli("denoise", source, tmp_path / "out", "--t", 0)
    (tmp_path / "mine.txt").write_bytes(b"mine")
    record = json.loads(record_path.read_text())
    record["outputs"].append("../mine.txt")
    record["file_sha256"].append(hashlib.sha256(b"mine").hexdigest())
    record_path.write_text(json.dumps(record))
    cli("denoise", source, tmp_path / "out", "--overwrite")
    assert (tmp_path / "mine.txt").exists()


def test_an_edited_report_stays_and_pictures_go_with_their_eyes(small, tmp_path, cli, refusal):
    root, out = make_tree(tmp_path / "in", small, 3), tmp_path / "out"
    cli("denoise", root, out, "--t", 0)
    signed = (out / "report.csv").read_bytes() + b"signed off"
    (out / "report.csv").write_bytes(signed)
    assert "report.csv: already exists" in refusal("denoise", root, out, "--t", 0)
    assert (out / "report.csv").rename(tmp_path / "signed.csv").read_bytes() == signed
    shutil.rmtree(root / "device 0")
    cli("denoise", root, out, "--t", 0)
    assert len(table(out)) == 1
    assert sum("data:image" in path.read_text() for path in (out / ".report").iterdir()) == 1


def test_the_report_on_another_tree_is_kept(small, tmp_path, cli):
    root, out = make_tree(tmp_path / "in", small, 3), tmp_path / "out"
    cli("denoise", root, out, "--t", 0)
    first = contents(out)
    cli("denoise", root / "device 1", out, "--t", 0)
    assert contents(out).items() > first.items()
    cli("denoise", root / "device 0", out, "--t", 0)
    assert len(table(out)) == 2
    assert all((out / f"report.1.{kind}").read_bytes() == first[f"report.{kind}"] for kind in ("csv", "html"))


def test_a_folder_takes_one_run_at_a_time(small, tmp_path, cli, refusal):
    root = make_tree(tmp_path / "in", small, 2)
    (tmp_path / "out").mkdir()
    with locked(tmp_path / "out" / RUN_LOCK):
        assert "another run is writing" in refusal("denoise", root, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
    cli("denoise", root, tmp_path / "out", "--t", 0)


def test_a_second_writer_waits_and_never_publishes_half_of_the_first(tmp_path):
    path, started = tmp_path / "a.txt", Event()
    with ThreadPoolExecutor(1) as pool:
        with staged(path) as stage:
            stage.write_text("first")
            second = pool.submit(lambda: (started.set(), write_text(path, "second")))
            started.wait()
            with pytest.raises(TimeoutError):
                second.result(0.2)
            assert (stage.read_text(), path.exists()) == ("first", False)
        second.result()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["second"]


def test_files_appear_whole_and_data_before_its_header(small, tmp_path, cli, monkeypatch):
    source, published, replace = save_nifti(tmp_path / "a.nii", small), [], os.replace

    def watch(old, new):
        replace(old, new)
        if Path(new).parent == tmp_path and not Path(new).name.startswith("."):
            published.append(Path(new).name)

    monkeypatch.setattr(os, "replace", watch)
    cli("denoise", source, tmp_path / "b.mhd", "--t", 0)
    with staged(tmp_path / "c.mhd") as stage:
        for name in ("a.raw", "c.mhd", "z.raw"):
            stage.with_name(name).touch()
    assert published[:3] == ["b.raw", "b.mhd", "b.mhd.provenance.json"]
    assert published[5:] == ["c.mhd"]


#: Names that would clash after a change of format, or with the names of a file's series.
NAMES = ("a.jpg", "a.png", "a.jpg.png", "A.bmp", "a.mat", "a_1.npy", "a_1.nii.gz", "a_2.mat", "a.npy", "a/0001.png")
NAMES += ("a.avi", "b/a.npy", *(f"b/{number}.png" for number in range(1, 5)))


def write_input(path, small, rng):
    """Scans that no other file has."""
    scans = (small[:2, 16:, :32] // 2 + rng.integers(0, 4, (2, 64, 32))).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".mat":
            savemat(path, {"one": scans[0], "two": scans[1]})
        case ".npy":
            np.save(path, scans)
        case ".gz":
            save_nifti(path, scans)
        case ".avi":
            path.write_bytes(b"RIFF")
        case _:
            Image.fromarray(scans[0]).save(path)


def scans_in(folder):
    """For each file, its scans' histograms, which t = 0 and any format leave as they are."""
    files = (folder / name for name in visible_files(folder) if extension(Path(name)))
    return {
        file: {np.bincount(scan.ravel()).tobytes() for one in read_volumes([file]) for scan in one.scans[0]}
        for file in files
        if file.read_bytes() != b"edited"
    }


def run(arguments, out, kill_at=None):
    """The exit status. A kill is the folder as it stood after so many changes, with no tidying up."""
    changes, frozen = [], out.with_name("frozen")

    def counted(change):
        def wrapper(*arguments, **options):
            change(*arguments, **options)
            if "dir_fd" not in options and not any(".partial" in str(path) for path in arguments[-1:]):
                changes.append(arguments)
                if len(changes) == kill_at:
                    shutil.copytree(out, frozen)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, counted(getattr(os, name)))
        status = main(["denoise", *map(str, arguments)])
    if frozen.exists():
        shutil.rmtree(out)
        frozen.rename(out)
    return status


def random_tree(root, small, rng):
    for name in ("a.png", "a.npy", *rng.choice(NAMES, 7, replace=False)):
        write_input(root / name, small, rng)
    return root


@pytest.mark.parametrize("seed", range(4))
def test_every_input_has_a_row_and_a_result_however_often_the_run_is_killed(small, tmp_path, seed):
    rng, out = np.random.default_rng(seed), tmp_path / "out"
    root = random_tree(tmp_path / "in", small, rng)
    arguments = [root, out, "--t", 0, *[(), ("--format", "png"), ("--format", "nii.gz"), ("--format", "mha")][seed]]
    for _ in range(3):
        for name in rng.choice(visible_files(root), 3):
            write_input(root / name, small, rng)
        run(arguments, out, kill_at=rng.integers(1, 25))
    assert run(arguments, out) == 0
    rows, inputs, outputs = table(out), scans_in(root), scans_in(out)
    assert sum(int(row["files"]) for row in rows if row["series"] == "1") == len(visible_files(root))
    assert set().union(*inputs.values()) == set().union(*outputs.values())
    assert all(inputs[root / row["input"]] & outputs[out / row["output"]] for row in rows if row["status"] == "done")


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_runs_loses_a_file(small, tmp_path, seed):
    rng, out = np.random.default_rng([1, seed]), tmp_path / "out"
    roots = [random_tree(tmp_path / name, small, rng) for name in ("od", "os")]
    run([roots[0], out, "--t", 0], out)
    for _ in range(6):
        root = roots[rng.integers(2)]
        write_input(root / rng.choice(NAMES), small, rng)
        (edited := rng.choice(list(scans_in(out)))).write_bytes(b"edited")
        source = root if rng.random() < 0.6 else root / rng.choice(visible_files(root))
        inputs, before = [contents(root) for root in roots], scans_in(out)
        flags = [(), (), ("--format", "png"), ("--format", "nii.gz")][rng.integers(4)]
        run([source, out, "--t", 0, "--seed", rng.integers(2), *flags], out, kill_at=rng.integers(1, 40))
        assert [contents(root) for root in roots] == inputs
        assert edited.read_bytes() == b"edited"
        still_wanted = {scan for root in roots for scans in scans_in(root).values() for scan in scans}
        assert set().union(*before.values()) & still_wanted <= set().union(*scans_in(out).values())
