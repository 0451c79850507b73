import copy
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

import avsync
from avsync import Record
from avsync.jobs import Ledger, Runner, run_job
from avsync.jobs.freshness import files_version, model_digest
from avsync.storage.output import atomically
from tests.support.jobs import Unruly
from tests.support.media import CORPUS, video

pytestmark = pytest.mark.slow


def test_a_hang_or_a_crash_harms_no_neighbour_and_is_tried_again(tmp_path):
    job = Unruly(tmp_path / "log")
    texts = ["fine", "hang", "fine", "crash", "killed once", "bug", "fine"]
    records = [Record(video("mp4_25"), id=n, text=text) for n, text in enumerate(texts)]

    def outcomes():
        ledger, runner = Ledger(tmp_path, job, []), Runner(workers=2, timeout=1)
        results = run_job(job, records, ledger, runner, chunk_size=4)
        return results.rows()["outcome"].to_pylist(), results.reused

    expected = ["done", "timeout", "done", "crashed", "done", "crashed", "done"]
    assert outcomes() == (expected, 0)
    job.log.write_text("")
    assert outcomes() == (expected, 4)
    assert set(job.log.read_text().split()) == {"1", "3", "5"}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_file_that_never_answers_becomes_a_finding(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    audit = avsync.check([tmp_path / "pipe.mp4", video("mp4_25")], tmp_path / "out", timeout=1)
    assert [[f["code"] for f in line["findings"]] for line in audit] == [["timeout"], []]


def test_a_rerun_rechecks_only_what_changed(tmp_path):
    for name in ("a", "b", "c"):
        shutil.copyfile(video("mp4_25"), tmp_path / f"{name}.mp4")
    out = tmp_path / "out"
    assert avsync.check(tmp_path, out, workers=1).counts["ok"] == 3
    shutil.copyfile(video("frozen_video"), tmp_path / "b.mp4")
    again = avsync.check(tmp_path, out, workers=1)
    assert (again.reused, [line["status"] for line in again]) == (2, ["ok", "error", "ok"])
    assert avsync.check(tmp_path, out, avsync.ClipSpec(num_frames=999), workers=1).reused == 0


def test_a_killed_run_resumes_to_the_same_results(tmp_path):
    def command(out):
        pattern = str(CORPUS / "[a-f]*.mp4")
        return [
            sys.executable,
            "-m",
            "avsync",
            "check",
            pattern,
            "-o",
            out,
            "--json",
            "--workers=1",
        ]

    victim = subprocess.Popen(command(tmp_path / "killed"), start_new_session=True)
    while len(list(tmp_path.glob("killed/parts/*.parquet"))) < 2:
        assert victim.poll() is None
        time.sleep(0.005)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.wait()
    assert not (tmp_path / "killed/results.parquet").exists()
    resumed, unbroken = (
        subprocess.run(command(tmp_path / out), capture_output=True, check=False).stdout
        for out in ("killed", "whole")
    )
    assert resumed == unbroken and len(list(map(json.loads, resumed.splitlines()))) > 10
    tables = [pq.read_table(tmp_path / out / "results.parquet") for out in ("killed", "whole")]
    assert tables[0].equals(tables[1])


def test_a_full_disk_is_a_clear_error_and_finished_parts_stay_whole(tmp_path, monkeypatch):
    files, write = [video(n) for n in ("mp4_25", "bt709", "av1")], pq.ParquetWriter.write_table
    written = []

    def until_full(writer, table):
        if len(written) == 2:
            raise OSError(errno.ENOSPC, "write failed")
        written.append(write(writer, table))

    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write_table", until_full)
        with pytest.raises(avsync.OutputError, match="No space left on device.*run the same"):
            avsync.check(files, tmp_path, workers=1)
    assert [pq.read_table(part).num_rows for part in (tmp_path / "parts").iterdir()] == [1, 1]
    assert avsync.check(files, tmp_path, workers=1).reused == 2


def test_inputs_and_strangers_files_are_never_overwritten(tmp_path):
    first = avsync.check([video("mp4_25")], tmp_path / "out")
    with pytest.raises(avsync.OutputError, match="also an input"):
        avsync.check(first.manifest, tmp_path / "out")
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(avsync.OutputError, match="not from an earlier avsync check"):
        avsync.check([video("mp4_25")], tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
    with pytest.raises(avsync.StateError, match="not written by avsync pack"):
        avsync.pack([video("mp4_25")], tmp_path / "out", avsync.ClipSpec())


def test_a_file_replaced_by_one_of_its_size_and_time_is_not_current(tmp_path):
    file = tmp_path / "a.mp4"
    file.write_bytes(b"one take")
    before, times = files_version(Record(file)), file.stat()
    file.write_bytes(b"two take")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert files_version(Record(file)) != before


def test_a_changed_frame_changes_its_folders_version(tmp_path):
    (tmp_path / "1.png").write_bytes(b"one")
    before = files_version(Record(tmp_path))
    assert files_version(Record(tmp_path)) == before
    (tmp_path / "1.png").write_bytes(b"other")
    assert files_version(Record(tmp_path)) != before


def test_a_models_digest_follows_its_weights_and_nothing_else():
    model = torch.nn.Linear(2, 2)
    twin = copy.deepcopy(model)
    assert model_digest(model) == model_digest(twin)
    twin.bias.data[0] += 1e-3
    assert model_digest(model) != model_digest(twin)


def test_a_rerun_after_parts_was_deleted_starts_afresh(tmp_path):
    avsync.check([video("mp4_25")], tmp_path, quick=True, workers=1)
    shutil.rmtree(tmp_path / "parts")
    again = avsync.check([video("mp4_25")], tmp_path, quick=True, workers=1)
    assert (again.reused, again.counts["ok"]) == (0, 1)


def test_opening_a_folder_spares_another_runs_temporary_files(tmp_path):
    with atomically(tmp_path / "parts/0.parquet.bak") as partial:
        Ledger(tmp_path, Unruly(tmp_path / "log"), [])
        assert partial.exists()


@pytest.mark.parametrize("named", [str, Path, lambda file: str(file.parent)])
def test_a_models_digest_follows_a_file_of_weights_that_it_names(tmp_path, named):
    (file := tmp_path / "scorer.onnx").write_bytes(b"one")
    model = {"weights": named(file), "log": str(log := tmp_path / "calls.txt")}
    before = model_digest(model)
    log.write_text("called")
    assert model_digest(model) == before
    file.write_bytes(b"two")
    assert model_digest(model) != before
