"""The cache of indexes on disk."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsync import ClipSpec, load_clip
from avsync.media.containers.container import Container
from avsync.storage import cache, compact, disk_cache
from tests.support.media import CASES, CORPUS, ROOT, load, problems, video

SCANNED = [
    *sorted(CORPUS.parent.glob("*corpus/*.webm")),
    *sorted(CORPUS.parent.glob("*corpus/*.ts")),
    *(CORPUS / name for name in ("audio_gap_mkv.mkv", "avi_mp3.avi", "mp4_fragmented.mp4")),
]


def forget():
    """What a new process starts with."""
    cache.indexes.clear()
    disk_cache._long_indexes.clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache's folder. Even the shortest file is kept in it."""
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path / "indexes"))
    monkeypatch.setattr(disk_cache, "_WORTH_KEEPING", 0)
    forget()
    yield tmp_path / "indexes"
    forget()


@pytest.fixture
def scans(monkeypatch):
    scanned, scan = [], Container._scan
    monkeypatch.setattr(Container, "_scan", lambda file: scanned.append(file.name) or scan(file))
    return scanned


def in_sync(name="mkv_aac", path=None):
    forget()
    return not problems(CASES[name], load(path or video(name), 3, num_frames=25))


@given(st.lists(st.sampled_from([0, 1, 127, 128, -129, 2**31, 2**63 - 1, -(2**63)]), max_size=6))
def test_arrays_come_back_exactly(numbers):
    arrays = [np.array(numbers, np.int64), np.array(numbers, np.int64) > 1]
    decoded, _ = compact.decode(compact.encode(arrays))
    assert [(a.dtype, a.tolist()) for a in decoded] == [(a.dtype, a.tolist()) for a in arrays]


@pytest.mark.parametrize(
    "name", ["subprocess:Popen", "avsync.media.containers.container:Container", "os:system"]
)
def test_an_entry_can_name_nothing_but_parts_of_an_index(name):
    with pytest.raises(TypeError, match="not part of an index"):
        compact.decode(json.dumps([[name, []], []]).encode() + b"\n")


@pytest.mark.parametrize("file", SCANNED, ids=lambda file: file.name)
def test_a_later_process_gets_the_same_clip_without_a_scan(folder, scans, monkeypatch, file):
    spec = ClipSpec(num_frames=3, size=(32, 32), gaps="fill")
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "_WORTH_KEEPING", 1 << 40)
        plain = load_clip(file, spec, "center")
    for _ in range(2):
        forget()
        clip = load_clip(file, spec, "center")
        assert clip.video.equal(plain.video) and clip.audio.equal(plain.audio)
    assert len(scans) == 2


@pytest.mark.parametrize("name", ["clean_aperture.mp4", "hdr_pq.mp4", "edit_jump.mov"])
def test_every_part_of_an_index_has_an_encoding(folder, name):
    load_clip(CORPUS.parent / "field-corpus" / name, ClipSpec(num_frames=1, size=(32, 32)))
    indexes = [index for index, _ in cache.indexes._entries.values()]
    decoded, _ = compact.decode(compact.encode(indexes))
    assert len(indexes) >= 2 and repr(decoded) == repr(indexes)


def test_damaged_and_swapped_entries_are_made_again(folder, scans):
    assert in_sync()
    entries, rng = sorted(folder.iterdir()), random.Random(0)
    sound = [entry.read_bytes() for entry in entries]

    def flipped(content):
        at = rng.randrange(len(content))
        return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]

    damages = [map(flipped, sound), (c[:-1] for c in sound), [b""] * 3, sound[1:] + sound[:1]]
    for count, damaged in enumerate(damages, 2):
        for entry, content in zip(entries, damaged, strict=True):
            entry.write_bytes(content)
        assert in_sync() and len(scans) == count
        assert [entry.read_bytes() for entry in entries] == sound


def test_a_replaced_file_is_scanned_again(folder, tmp_path):
    for name in ("mkv_aac", "audio_late_mkv"):
        shutil.copyfile(video(name), tmp_path / "a.mkv")
        os.utime(tmp_path / "a.mkv", (0, 0))
        assert in_sync(name, tmp_path / "a.mkv")


def test_the_entries_used_longest_ago_go_and_other_files_stay(folder, monkeypatch):
    assert in_sync()
    old = set(folder.iterdir())
    (folder / "notes.txt").write_text("mine")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert in_sync("webm_opus")
    newer = {path for path in folder.iterdir() if path.suffix != ".txt"} - old
    monkeypatch.setattr(disk_cache, "MAX_BYTES", sum(path.stat().st_size for path in newer))
    for path in newer:
        path.unlink()
    assert in_sync("webm_opus")
    assert set(folder.iterdir()) == {*newer, folder / "notes.txt"}


def test_its_default_place_and_switching_it_off(folder, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for setting in ("off", os.path.join(os.devnull, "unwritable")):
        monkeypatch.setenv(disk_cache.VARIABLE, setting)
        assert in_sync() and in_sync()
    assert len(scans) == 4 and not list(tmp_path.iterdir())
    monkeypatch.delenv(disk_cache.VARIABLE)
    assert in_sync("mp4_25") and not list(tmp_path.iterdir())  # it has an index of its own
    assert in_sync() and list((tmp_path / "avsync/indexes").iterdir())


def test_changing_any_module_that_builds_an_index_invalidates_the_cache(tmp_path, monkeypatch):
    package = shutil.copytree(
        ROOT / "avsync", tmp_path / "avsync", ignore=lambda *_: ["__pycache__"]
    )
    for module in (disk_cache, compact):
        monkeypatch.setattr(
            module, "__file__", str(package / "storage" / Path(module.__file__).name)
        )
    version = disk_cache._code_version.__wrapped__
    sources = [package / "storage/compact.py"]
    sources += [file for name in ("media", "timeline") for file in (package / name).rglob("*.py")]
    assert package / "media/containers/packets.py" in sources
    for file in [*sources, package / "framing/geometry.py"]:
        before = version()
        file.write_bytes(file.read_bytes() + b"#")
        assert version() != before, file
