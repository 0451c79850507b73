"""The failure budget of `write_features` is a share of all the rows, on a rerun as on a run."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import avsync
from avsync import ClipDataset, ClipSpec, FeatureDataset, Record, write_features
from avsync.features.weights import weights_digest
from fixtures.synckit.signals import render_frame
from tests.support import media

pytestmark = pytest.mark.slow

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


def frame_numbers(batch):
    return [media.numbers(frames) for frames in batch.video]


def write_numbers(tmp_path, names, **options):
    spec = ClipSpec(num_frames=5, sample_rate=None)
    clips = ClipDataset([tmp_path / name for name in names], spec)
    return write_features(clips, tmp_path / "store", {"numbers": frame_numbers}, **options)


def write_video(path, first, frames):
    media.write(path, seconds=frames / 25, audio=None, draw=lambda n: render_frame(first + n))


def first_numbers(tmp_path):
    return sorted(int(sample["numbers"][0]) for sample in FeatureDataset(tmp_path / "store"))


@pytest.mark.parametrize("frames", [5, 10, 15], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("world_size", [1, 2])
def test_a_replaced_video_gets_new_features_and_new_windows(tmp_path, frames, world_size):
    def write():
        names, ranks = ["a.mp4", "b.mp4"], range(world_size)
        return [write_numbers(tmp_path, names, rank=n, world_size=world_size) for n in ranks]

    write_video(tmp_path / "a.mp4", 0, 10)
    write_video(tmp_path / "b.mp4", 100, 10)
    write()
    write_video(tmp_path / "a.mp4", 50, frames)
    again = write()
    assert (sum(one.written for one in again), sum(one.kept for one in again)) == (frames // 5, 2)
    assert first_numbers(tmp_path) == [*range(50, 50 + frames, 5), 100, 105]
    assert not any(one.written for one in write())


def test_features_outlive_a_deleted_video_but_not_a_broken_one(tmp_path):
    for number, name in enumerate(names := ["a.mp4", "b.mp4"]):
        write_video(tmp_path / name, 100 * number, 5)
    write_numbers(tmp_path, names)
    (tmp_path / "a.mp4").unlink()
    (tmp_path / "b.mp4").write_text("no video")
    with pytest.warns(UserWarning, match="b.mp4"):
        assert write_numbers(tmp_path, names).kept == 1
    with pytest.warns(UserWarning, match="lacks 1"):
        assert first_numbers(tmp_path) == [0]


def test_a_store_is_not_continued_with_other_weights(tmp_path, one_window):
    model = torch.nn.Linear(8, 1)

    def write():
        encoders = {"latent": lambda batch: model(batch.as_float())}
        return write_features(ClipDataset([one_window], SPEC), tmp_path, encoders)

    assert (write().written, write().kept) == (1, 1)
    model.weight.data += 0.01
    with pytest.raises(avsync.StateError, match="weights.latent"):
        write()


def test_a_stopped_rerun_leaves_no_features_of_a_replaced_video(tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    write_video(tmp_path / "a.mp4", 0, 10)
    write_numbers(tmp_path, ["a.mp4"])
    write_video(tmp_path / "a.mp4", 50, 10)
    with pytest.raises(KeyboardInterrupt):
        write_numbers(tmp_path, ["a.mp4"], progress=stop)
    with pytest.warns(UserWarning, match="lacks 1"):
        assert first_numbers(tmp_path) == [50]


@pytest.mark.parametrize(
    "encoder",
    ["[model(clip) for clip in batch.video]", "models['vae'](batch)", "pipeline.parts[0](batch)"],
)
@pytest.mark.parametrize("changed", ["weight", "codebook"])
def test_one_changed_weight_is_noticed_however_the_encoder_reaches_it(encoder, changed):
    model = torch.nn.Linear(64, 64)
    model.register_buffer("codebook", torch.zeros(64, 64))
    names = {"model": model, "models": {"vae": model}, "pipeline": SimpleNamespace(parts=[model])}
    function = eval(f"lambda batch: {encoder}", names)  # so that these are global variables
    before = weights_digest(function)
    assert before == weights_digest(function)
    getattr(model, changed).data[5, 7] += 0.001
    assert before != weights_digest(function)
