import json
import os
import pickle
import runpy
import shutil
import sys
from fractions import Fraction

import fsspec
import numpy as np
import pytest
import torch
from fsspec.implementations.local import LocalFileSystem
from typer.testing import CliRunner

import avsync
from avsync import ClipDataset, ClipSpec, FeatureDataset, Record, write_features
from avsync.cli.features import app
from avsync.compat.meissonic import PrecomputedFeatureDataset, check_codebook, get_hierarchical_path
from avsync.media.video.stream import VideoStream
from tests.support.hub import pretrained
from tests.support.media import CASES, CORPUS, ROOT, STORED, heard_at, numbers, video

SPEC = ClipSpec(num_frames=10, fps=25, size=(48, 48))
RECORDS = [Record(video("mp4_25"), id=n, text="ab"[n], start=n, end=n + 1) for n in (0, 1)]
FIRSTS = [0, 10, 15, 25, 35, 40]
ENCODERS = {
    "video_codes": lambda batch: [numbers(frames) for frames in batch.video],
    "sound": lambda batch: batch.audio,
}


def write(folder, records=RECORDS, spec=SPEC, encoders=ENCODERS, **options):
    return write_features(ClipDataset(records, spec), folder, encoders, **options)


def files(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_every_window_is_written_in_sync_from_one_pass(tmp_path, monkeypatch):
    reads, read = [], VideoStream.read
    monkeypatch.setattr(VideoStream, "read", lambda *a: reads.append(a) or read(*a))
    assert write(tmp_path, batch_size=2).written == 6 and len(reads) == 2
    store = FeatureDataset(tmp_path, spec=SPEC)
    assert len(store) == 6
    for n, (sample, first) in enumerate(zip(store, FIRSTS, strict=True)):
        assert sample["video_codes"].tolist() == list(range(first, first + 10))
        heard = heard_at(sample["sound"], seed=CASES["mp4_25"]["seed"])
        assert heard == pytest.approx(first / 25, abs=1e-4)
        assert (sample["sample_index"], sample["text"]) == (n, "ab"[n // 3])
        assert Fraction(store.plan(n)["start"]) == Fraction(first, 25)
    with pytest.raises(avsync.StateError, match="spec"):
        FeatureDataset(tmp_path, spec=ClipSpec())


def test_an_interrupted_run_and_two_ranks_give_the_same_files(tmp_path):
    def stop(done, total):
        if done == 4:
            raise KeyboardInterrupt

    write(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "resumed", progress=stop)
    with pytest.warns(UserWarning, match="lacks 2"):
        assert len(FeatureDataset(tmp_path / "resumed")) == 4
    (tmp_path / "resumed/sound/000/000/001/00000001.npy").unlink()
    again = write(tmp_path / "resumed", batch_size=2, num_workers=2)
    assert (again.written, again.kept) == (3, 3)
    assert [write(tmp_path / "ranks", rank=r, world_size=2).written for r in (1, 0)] == [3, 3]
    assert files(tmp_path / "whole") == files(tmp_path / "resumed") == files(tmp_path / "ranks")


def test_a_failed_record_is_listed_and_added_once_mended(tmp_path):
    records = [Record(tmp_path / "late.mp4", end=0.8), RECORDS[1]]
    with pytest.warns(UserWarning, match="late.mp4"):
        result = write(tmp_path / "store", records)
    assert (result.written, [failure.code for failure in result.failures]) == (3, ["missing_file"])
    shutil.copy(video("mp4_25"), tmp_path / "late.mp4")
    assert write(tmp_path / "store", records).written == 2
    assert [s["video_codes"][0] for s in FeatureDataset(tmp_path / "store")] == [25, 35, 40, 0, 10]


def test_encoders_never_see_padding(tmp_path):
    records = [Record(video("mp4_25"), end=end) for end in (0.2, 8)]
    spec = ClipSpec(num_frames=10, short_clip="shorten")
    encoders = {"valid": lambda batch: batch.frames_valid.bfloat16()}
    write(tmp_path, records, spec, encoders, sweep=False, batch_size=2)
    assert [sample["valid"].tolist() for sample in FeatureDataset(tmp_path)] == [[1] * 5, [1] * 10]


def test_other_runs_and_wrong_encoders_are_refused(tmp_path):
    write(tmp_path / "a", RECORDS[:1])
    for other, named in [({}, "manifest"), ({"records": RECORDS[:1], "tag": "v2"}, "tag")]:
        with pytest.raises(avsync.StateError, match=named):
            write(tmp_path / "a", **other)
    with pytest.raises(avsync.StateError, match="did not write"):
        write(tmp_path)
    for name, encoder in [("../up", len), ("x", len), ("x", lambda batch: batch.ids)]:
        with pytest.raises(avsync.SpecError, match=name):
            write(tmp_path / "b", encoders={name: encoder})


@pytest.mark.parametrize(("later_by", "kept"), [(10**9, 3), (-(10**9), 0)])
def test_a_store_of_version_1_keeps_what_is_newer_than_its_video(tmp_path, later_by, kept):
    manifest = avsync.read_manifest([{"video": "mp4_25.mp4", "text": "a", "end": 1}], root=CORPUS)
    folder = shutil.copytree(STORED / "features_v1", tmp_path / "a")
    written = (CORPUS / "mp4_25.mp4").stat().st_mtime_ns + later_by
    for plan in folder.glob("plans/*/*/*.json"):
        os.utime(plan, ns=(written, written))
    result = write(folder, manifest, encoders={"video_codes": ENCODERS["video_codes"]})
    assert (result.kept, result.written) == (kept, 3 - kept)


def write_the_stored_store_of_version_2(folder, videos):
    """tests/stored/features_v2 is from this, for a video that was then cut from 1 s to 0.8 s."""
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data.fill_(2)
    encoders = {"doubled": lambda b: model(torch.tensor([numbers(b.video[0])])[..., None].float())}
    manifest = avsync.read_manifest([{"video": "a.mp4", "id": "a", "text": "b"}], root=videos)
    return write(folder, manifest, encoders=encoders)


def test_a_stored_store_of_version_2_opens_and_is_continued(tmp_path):
    folder = shutil.copytree(STORED / "features_v2", tmp_path / "store")
    store = FeatureDataset(folder, spec=SPEC)
    assert [(one["id"], one["text"], one["doubled"][0, 0]) for one in store] == [
        ("a", "b", 0),
        ("a", "b", 20),
    ]
    assert store.plan(1)["start"] == "2/5" and store.metadata["weights"]["doubled"]
    assert write_the_stored_store_of_version_2(folder, tmp_path).kept == 2  # its video is gone
    shutil.copy(video("mp4_25"), tmp_path / "a.mp4")
    result = write_the_stored_store_of_version_2(folder, tmp_path)
    assert (result.kept, result.written) == (0, 20)


def test_a_stored_store_and_damage_to_it(tmp_path):
    store = FeatureDataset(shutil.copytree(STORED / "features_v1", tmp_path / "a"), spec=SPEC)
    assert [sample["video_codes"][0] for sample in store] == [0, 10, 15]
    file = tmp_path / "a/video_codes/000/000/001/00000001.npy"
    whole = file.read_bytes()
    for damaged in (b"", whole[:40], whole[:-1], whole[:-1] + b"\x01", b"text"):
        file.write_bytes(damaged)
        with pytest.raises(avsync.RecordError, match=str(file)):
            store[1]
    file.unlink()
    with pytest.raises(avsync.MissingFileError, match=str(file)):
        store[1]
    (tmp_path / "a/metadata.json").write_text(json.dumps(store.metadata | {"version": 99}))
    with pytest.raises(avsync.StateError, match="newer"):
        FeatureDataset(tmp_path / "a")


@pytest.fixture
def foreign(tmp_path):
    for place, codes, dtype in [
        ("000/000/002/00000002", [0, 1, 1], np.float16),
        ("000/000/005/00000005", np.array([{}], object), np.float32),
        ("001/234/567/01234567", [-1, 3, 8], np.float64),
    ]:
        for name, array in (("video_codes", codes), ("text_embeddings", np.ones((2, 4), dtype))):
            (tmp_path / name / place).parent.mkdir(parents=True)
            np.save(tmp_path / name / place, array)
    return tmp_path


def test_a_store_in_meissonics_layout(foreign):
    dataset = PrecomputedFeatureDataset(foreign)
    assert dataset[0].keys() == {"video_codes", "text_embedding", "sample_index"}
    assert [dataset[n]["text_embedding"].dtype for n in (0, 2)] == [torch.float16, torch.float32]
    assert (dataset[2]["video_codes"].dtype, dataset[2]["sample_index"]) == (torch.int32, 1234567)
    with pytest.raises(avsync.CorruptMediaError, match="00000005.npy.*never unpickled"):
        dataset[1]
    assert PrecomputedFeatureDataset(foreign, 1, 1).sample_indices.tolist() == [2]
    assert PrecomputedFeatureDataset(foreign, start_index=5).indices == [5, 1234567]
    dataset.indices = dataset.indices[2:]
    assert (len(dataset), dataset[0]["sample_index"]) == (1, 1234567)
    assert np.load(get_hierarchical_path(foreign / "video_codes", 1234567)).tolist() == [-1, 3, 8]
    (foreign / "metadata.json").write_text('{"samples": [{"index": 9}, {"index": 2}]}')
    assert PrecomputedFeatureDataset(foreign).sample_indices.tolist() == [2, 9]
    assert [failure.code for failure in check_codebook(foreign, 8).failures] == ["missing_file"]


class _NeedsAToken(LocalFileSystem):
    protocol = "locked"

    def __init__(self, token=None):
        if token != "dummy":
            raise PermissionError("no token")
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("locked://")


def test_storage_options_reach_every_reader_of_a_store(foreign):
    fsspec.register_implementation("locked", _NeedsAToken, clobber=True)
    url, options = f"locked://{foreign}", {"storage_options": {"token": "dummy"}}
    with pytest.raises(avsync.AVSyncError):
        FeatureDataset(url)
    for dataset in (FeatureDataset(url, **options), PrecomputedFeatureDataset(url, **options)):
        assert pickle.loads(pickle.dumps(dataset))[0]["video_codes"].tolist() == [0, 1, 1]
    assert check_codebook(url, 8, max_samples=1, **options).passed
    flags = ["--codebook-size", "8", "--max-samples", "1", "--storage-option", "token=dummy"]
    assert CliRunner().invoke(app, ["check", url, *flags]).exit_code == 0


def test_the_check_command(foreign):
    def check(*flags):
        return CliRunner().invoke(app, ["check", str(foreign), "--codebook-size", "8", *flags])

    result = check("--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and "Checking 3/3" in result.stderr
    assert [report[key] for key in ("least", "greatest", "used", "codes_outside")] == [-1, 8, 3, 2]
    assert [failure["index"] for failure in report["failures"]] == [5]
    assert "in samples 1234567" in check().stdout and "00000005.npy" in check().stdout
    assert (check("--max-samples", "1").exit_code, check("--feature", "x").exit_code) == (0, 2)


@pytest.mark.network
def test_the_example_fills_a_store_with_t5(tmp_path, monkeypatch):
    tokenizer, model = pretrained("AutoTokenizer"), pretrained("T5EncoderModel")
    (tmp_path / "rows.csv").write_text(f"video,caption\n{video('mp4_25')},a moving barcode\n")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "rows.csv"), str(tmp_path / "store")])
    runpy.run_path(str(ROOT / "examples/extract_features.py"), run_name="__main__")
    sample = PrecomputedFeatureDataset(tmp_path / "store")[-1]
    (expected,) = model(**tokenizer("a moving barcode", return_tensors="pt")).last_hidden_state
    assert torch.allclose(sample["text_embedding"][: len(expected)].float(), expected, atol=2e-3)
    assert sample["video_codes"].shape == (17, 8, 8)
    assert check_codebook(tmp_path / "store", 512).passed
