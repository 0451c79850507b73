"""What release 0.1.0 stored still opens, and means the same.

`tests.support.release_0_1_0` describes the samples. The release's check results, pack and
feature store are opened by the tests in `auditing`, `packing` and `features`.
"""

import json
import pickle
from dataclasses import replace

import pytest
import torch

import avsync
from avsync import ClipSpec
from tests.support import release_0_1_0 as release
from tests.support.media import CASES, STORED, load, numbers, problems

SAMPLES = STORED / "release_0_1_0"


def unpickled(kind, name):
    return pickle.loads((SAMPLES / kind / f"{name}.pickle").read_bytes())


def stored_loader(name):
    return json.loads((SAMPLES / "loaders" / f"{name}.json").read_text())


def stored_spec(name):
    return json.loads((SAMPLES / "specs.json").read_text())[name]


@pytest.fixture
def among_sources(tmp_path, monkeypatch):
    release.write_sources(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:.*older avsync")
@pytest.mark.parametrize("name", release.LOADERS)
def test_a_loader_state_resumes_with_the_same_records_and_windows(name):
    stored, loader = stored_loader(name), release.LOADERS[name]()
    if "replacements" in name:  # since 0.2.0, a replacement never repeats a record of its batch
        later = json.loads((STORED / "release_0_2_0/loaders" / f"{name}.json").read_text())
        stored["windows"] = later["windows"]
    loader.load_state_dict(stored["state"])
    assert stored["windows"] and release.next_windows(loader) == stored["windows"]


@pytest.mark.parametrize("name", release.SPECS)
def test_a_spec_keeps_its_json_and_fingerprint(name):
    stored, spec = stored_spec(name), release.SPECS[name]
    assert ClipSpec.from_json(stored["json"]) == spec
    assert (spec.to_json(), spec.fingerprint) == (stored["json"], stored["fingerprint"])


@pytest.mark.parametrize("name", release.SPECS)
def test_a_pickled_spec_is_the_same_spec(name):
    old, new = unpickled("specs", name), release.SPECS[name]
    assert old == new == replace(old) == pickle.loads(pickle.dumps(old))
    assert (hash(old), repr(old)) == (hash(new), repr(new))
    assert old.fingerprint == stored_spec(name)["fingerprint"]


@pytest.mark.parametrize("name", release.RECORDS)
def test_a_pickled_record_is_the_same_record(name):
    old, new = unpickled("records", name), release.RECORDS[name]
    assert old == new == replace(old) == pickle.loads(pickle.dumps(old))
    assert (hash(old), repr(old)) == (hash(new), repr(new))


@pytest.mark.parametrize("name", ["fraction_rates", "strided", "tracks", "mel", "references"])
def test_a_pickled_record_loads_with_a_pickled_spec(among_sources, name):
    if name == "mel":
        pytest.importorskip("librosa")
    record = "tracks_and_references"
    old = avsync.load_clip(unpickled("records", record), unpickled("specs", name), 2, seed=0)
    new = avsync.load_clip(release.RECORDS[record], release.SPECS[name], 2, seed=0)
    assert old.plan == new.plan and torch.equal(old.video, new.video)
    assert old.tracks.keys() == release.SPECS[name].tracks.keys()
    assert (old.mel is not None) == (name == "mel")
    assert len(old.references) == (2 if name == "references" else 0)


@pytest.mark.parametrize("name", ["plain", "tar_member", "parquet_cell"])
def test_a_pickled_record_finds_its_video(among_sources, name):
    clip = load(unpickled("records", name), 2, num_frames=25)
    assert numbers(clip.video) == list(range(50, 75))
    assert problems(CASES["mp4_25"], clip) == {}


@pytest.mark.parametrize(
    ("name", "shard"), [("tar_member", "shard.tar"), ("parquet_cell", "shard.parquet")]
)
def test_a_pickled_place_in_a_shard_is_the_one_that_its_manifest_gives(among_sources, name, shard):
    listed = avsync.read_manifest(shard)[-1].video
    assert unpickled("records", name).video == replace(listed, container=shard)


def test_a_pickled_record_keeps_its_decoded_frames():
    clip = load(unpickled("records", "decoded_cell"), sample_rate=None)
    assert numbers(clip.video) == release.DECODED_FRAME_NUMBERS
