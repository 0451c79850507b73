"""The failure budget of `write_features` is a share of all the rows, on a rerun as on a run."""

import json
import shutil
from pathlib import Path

import pytest

import avsync
from avsync import ClipDataset, ClipSpec, FeatureDataset, Record, write_features
from tests.support import media

ROWS = 400
MISSING_ROWS = {"scattered": range(5, ROWS, 10), "at the start": range(ROWS // 10)}
SPEC = ClipSpec(num_frames=2, size=(8, 8), sample_rate=None)
ENCODERS = {"row": lambda batch: [[int(name)] for name in batch.ids]}


@pytest.fixture(scope="module")
def one_window(tmp_path_factory):
    path = tmp_path_factory.mktemp("reruns") / "two_frames.mp4"
    return media.write(path, seconds=0.08, audio=None)["video"]


def dataset(video, missing):
    records = [Record(f"{video}.missing" if n in missing else video, id=n) for n in range(ROWS)]
    return ClipDataset(records, SPEC)


def interrupt_part_way(done, total):
    if done >= 100:
        raise KeyboardInterrupt


@pytest.mark.parametrize("sweep", [True, False], ids=["sweep", "one clip each"])
@pytest.mark.parametrize("where", MISSING_ROWS)
def test_a_tenth_missing_can_be_interrupted_finished_and_run_again(
    tmp_path, one_window, where, sweep
):
    missing = MISSING_ROWS[where]
    present = [n for n in range(ROWS) if n not in missing]

    def write(**options):
        clips = dataset(one_window, missing)
        return write_features(clips, tmp_path, ENCODERS, sweep=sweep, batch_size=8, **options)

    with pytest.raises(KeyboardInterrupt):
        write(progress=interrupt_part_way)
    with pytest.warns(UserWarning, match="40 loads failed"):
        finished = write()
    assert 100 <= finished.kept < len(present) == finished.kept + finished.written
    with pytest.warns(UserWarning, match="40 loads failed"):
        again = write()
    assert (again.kept, again.written) == (len(present), 0)
    for result in (finished, again):
        failures = sorted((failure.index, failure.code) for failure in result.failures)
        assert failures == [(n, "missing_file") for n in missing]

    if sweep:
        store = FeatureDataset(tmp_path)
    else:  # samples are numbered by their rows, so the missing rows leave holes
        with pytest.warns(UserWarning, match="lacks 40"):
            store = FeatureDataset(tmp_path)
    assert [int(sample["row"]) for sample in store] == present


def test_a_sweep_whose_files_vanish_after_planning_can_be_run_again(tmp_path, one_window):
    def interrupt_at_once(done, total):
        raise KeyboardInterrupt

    video, folder = shutil.copy(one_window, tmp_path), tmp_path / "store"
    vanishing = Path(shutil.copy(one_window, f"{video}.missing"))
    clips = dataset(video, MISSING_ROWS["scattered"])
    with pytest.raises(KeyboardInterrupt):
        write_features(clips, folder, ENCODERS, progress=interrupt_at_once)
    vanishing.unlink()
    for kept in (1, 360):
        with pytest.warns(UserWarning, match="40 loads failed"):
            result = write_features(clips, folder, ENCODERS, batch_size=8)
        assert (result.kept, result.written) == (kept, 360 - kept)


@pytest.mark.parametrize("sweep", [True, False], ids=["sweep", "one clip each"])
def test_mostly_missing_rows_stop_a_run_and_its_rerun(tmp_path, one_window, sweep):
    clips = dataset(one_window, missing=range(10, ROWS))
    for _ in range(2):
        with pytest.raises(avsync.FailureBudgetError, match="missing_file"):
            write_features(clips, tmp_path, ENCODERS, sweep=sweep)


def test_a_store_of_records_that_release_0_1_0_numbered_otherwise_is_kept(tmp_path, one_window):
    (tmp_path / "v").mkdir()
    for name in "ab":
        shutil.copyfile(one_window, tmp_path / f"v/{name}.mp4")
    (tmp_path / "rows.txt").write_text("# comment\nv/a.mp4\nv/b.mp4\n")

    def write():
        clips = ClipDataset(tmp_path / "rows.txt", SPEC)
        return write_features(clips, tmp_path / "store", {"pixels": lambda batch: batch.video})

    write()
    metadata = tmp_path / "store/metadata.json"
    # That release took the comment for a record, and this is the fingerprint that it gave.
    released = json.loads(metadata.read_text()) | {"manifest": "3 records, d403f03ad105bca4"}
    metadata.write_text(json.dumps(released))
    with pytest.raises(avsync.StateError, match="another run"):
        write()
    del released["manifest_reading"]
    metadata.write_text(json.dumps(released))
    with pytest.warns(UserWarning, match="0.1.0"):
        result = write()
    assert (result.written, result.kept) == (0, 2)
