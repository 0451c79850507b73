"""What release 0.2.0 pickled and saved still opens, and means the same.

`tests.support.release_0_2_0` describes the samples.
"""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import avsync
from avsync import ClipSpec
from avsync.spec.stored import fingerprints_before_0_3, matches_before_0_3
from tests.support import release_0_1_0
from tests.support import release_0_2_0 as release
from tests.support.media import ROOT, STORED

SAMPLES = STORED / "release_0_2_0"


def unpickled(kind, name):
    return pickle.loads((SAMPLES / kind / f"{name}.pickle").read_bytes())


@pytest.fixture
def records(tmp_path, monkeypatch):
    release.write_sources(tmp_path)
    monkeypatch.chdir(tmp_path)
    return release.records()


@pytest.mark.parametrize("name", release_0_1_0.LOADERS)
def test_a_loader_state_resumes_with_the_same_records_and_windows(name):
    stored = json.loads((SAMPLES / "loaders" / f"{name}.json").read_text())
    loader = release_0_1_0.LOADERS[name]()
    loader.load_state_dict(stored["state"])
    assert stored["windows"] and release_0_1_0.next_windows(loader) == stored["windows"]


@pytest.mark.parametrize("name", release.SPECS)
def test_a_spec_opens_from_json_and_from_a_pickle(name):
    stored, spec = json.loads((SAMPLES / "specs.json").read_text())[name], release.SPECS[name]
    old = unpickled("specs", name)
    assert ClipSpec.from_json(stored["json"]) == spec == old == replace(old)
    assert old.fingerprint == spec.fingerprint
    assert stored["fingerprint"] in fingerprints_before_0_3(spec)
    assert matches_before_0_3(spec, stored["json"])
    assert not matches_before_0_3(replace(spec, max_frame_error=7), stored["json"])


def test_a_stored_spec_gets_todays_defaults_unless_it_chose_a_value():
    plain, chosen = unpickled("specs", "tracks"), unpickled("specs", "rendering")
    assert (plain.deinterlace, plain.untagged_matrix) == (True, "by_size")
    assert unpickled("specs", "following_a_box").tracks["control"].align == "auto"
    assert plain.tracks["control"].align == "frame"
    assert chosen.untagged_matrix == "bt709"
    as_before = replace(chosen, deinterlace=False, untagged_matrix="bt601", convert_gamut=False)
    assert (
        pickle.loads(pickle.dumps(as_before))
        == ClipSpec.from_json(as_before.to_json())
        == as_before
    )


def test_a_run_resumes_with_the_old_defaults_spelled_out():
    stored = json.loads((SAMPLES / "specs.json").read_text())["strided"]
    spec = replace(release.SPECS["strided"], deinterlace=False, untagged_matrix="bt601")
    assert spec.fingerprint != stored["fingerprint"] and matches_before_0_3(spec, stored["json"])
    assert stored["fingerprint"] in fingerprints_before_0_3(spec)


def test_pickled_records_are_the_same_records(records):
    for name, record in (records | {"bad_row": release.BAD_ROW}).items():
        old = unpickled("records", name)
        assert old == record == replace(old), name


@pytest.mark.parametrize("name", release.CLIPS)
def test_a_saved_clip_and_its_plan_are_those_that_load_today(records, name):
    if name == "mel":
        pytest.importorskip("librosa")
    old, new = (
        torch.load(SAMPLES / f"clips/{name}.pt", weights_only=False),
        release.load(name, records),
    )
    assert (old.video.float() - new.video).abs().mean() < 3  # scalers differ between releases
    torch.testing.assert_close(old.audio, new.audio, atol=1e-3, rtol=0)
    assert old.tracks.keys() == new.tracks.keys() and repr(old) == repr(new)
    assert avsync.collate([old, old]).video.shape[0] == 2
    for plan in (old.plan, unpickled("plans", name)):
        assert (plan.start, plan.frame_indices) == (new.plan.start, new.plan.frame_indices)
        assert plan.geometry.size == new.plan.geometry.size
    if new.follow_transforms is not None:
        torch.testing.assert_close(old.follow_transforms, new.follow_transforms, check_dtype=False)


def test_a_saved_batch_opens():
    batch = torch.load(SAMPLES / "batch.pt", weights_only=False)
    assert batch.ids == ["full", "full"] and batch.to("cpu").video.shape == (2, 4, 3, 32, 32)
    assert [plan.frame_indices for plan in batch.plans] == [(1, 2, 3, 4)] * 2


def test_a_plan_opens_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).geometry.size)"
    content = (SAMPLES / "plans/following_in_a_pack.pickle").read_bytes()
    run = subprocess.run(
        [sys.executable, "-c", script], input=content, capture_output=True, cwd=ROOT
    )
    assert run.stdout.strip() == b"(24, 40)", run.stderr
