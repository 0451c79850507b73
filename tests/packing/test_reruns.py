"""What `pack` keeps, redoes and clears when its folder is not new."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

import avsync
from avsync import ClipSpec, Record
from avsync.packing.job import PackJob
from avsync.storage import output
from tests.support.cli import run
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import STORED, TALK, load, numbers, video, write
from tests.support.servers import http_server

SPEC = ClipSpec(num_frames=5, fps=25, size=(48, 48))
RECORDS = [Record(video("mp4_25"), start=start, end=start + 1) for start in (0, 2)]
ONE_SHOT = [Record(TALK, end=1)]  # the encoder takes each new barcode for a cut
LAYOUTS = pytest.mark.parametrize("shard_size", [None, 2])


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    run_jobs_in_this_process(monkeypatch)


def pack(out, records=RECORDS, spec=SPEC, **options):
    return avsync.pack(records, out, spec, workers=1, **options)


def outputs(folder):
    return {path: path.read_bytes() for path in sorted(folder.glob("[cs]*/**/*.*"))}


def first_frames(manifest):
    return [numbers(load(record, fps=25).video)[0] for record in avsync.read_manifest(manifest)]


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def change_a_byte_and_keep_the_date(path):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@LAYOUTS
@pytest.mark.parametrize("damage", [truncate, change_a_byte_and_keep_the_date])
def test_a_damaged_output_is_packed_again(tmp_path, shard_size, damage):
    pack(tmp_path, shard_size=shard_size)
    whole = outputs(tmp_path)
    assert pack(tmp_path, shard_size=shard_size).reused == 2
    damage(next(iter(whole)))
    again = pack(tmp_path, shard_size=shard_size)
    assert again.reused == (0 if shard_size else 1)
    assert outputs(tmp_path) == whole and first_frames(again.manifest) == [0, 50]


@LAYOUTS
def test_a_copied_pack_is_kept(tmp_path, shard_size):
    pack(tmp_path / "first", shard_size=shard_size)
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    assert pack(tmp_path / "copy", shard_size=shard_size).reused == 2


def test_what_a_killed_run_left_is_removed(tmp_path):
    pack(tmp_path)
    for place in (".", "parts", "shards", "clips/0f", ".avsync-staging/0123"):
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        (tmp_path / place / f"{output._PREFIX}0123456789ab.partial").write_bytes(b"half")
    assert pack(tmp_path).reused == 2
    assert not list(tmp_path.rglob("*.partial")) and not (tmp_path / ".avsync-staging").exists()


def test_a_pack_that_comes_and_goes_leaves_a_running_one_alone(tmp_path, monkeypatch):
    finish_chunk, others = PackJob.finish_chunk, []

    def after_another_pack(job, rows):
        monkeypatch.setattr(PackJob, "finish_chunk", finish_chunk)
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(pack, tmp_path, [replace(RECORDS[0], start=0.5)], shard_size=2)
            others.append(other.result())
        finish_chunk(job, rows)

    monkeypatch.setattr(PackJob, "finish_chunk", after_another_pack)
    packed = pack(tmp_path, shard_size=2)
    assert others[0].counts["ok"] == 1 and first_frames(packed.manifest) == [0, 50]
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"manifest.parquet", "parts", "shards"}


def keyframe_spacing(packed):
    with av.open(packed.manifest.parent / next(iter(packed))["packed"]) as file:
        keyframes = [n for n, packet in enumerate(file.demux(video=0)) if packet.is_keyframe]
    return np.diff(keyframes).max()


@pytest.mark.parametrize(("num_frames", "spacing"), [(5, 4), (16, 7), (81, 12), (None, 12)])
def test_keyframes_suit_the_frame_count(tmp_path, num_frames, spacing):
    spec = replace(SPEC, num_frames=num_frames)
    assert keyframe_spacing(pack(tmp_path, ONE_SHOT, spec)) == spacing


def test_only_a_chosen_keyframe_interval_repacks(tmp_path):
    pack(tmp_path, ONE_SHOT, replace(SPEC, num_frames=None))
    assert pack(tmp_path, ONE_SHOT).reused == 1
    chosen = pack(tmp_path, ONE_SHOT, keyframe_interval=2)
    assert (chosen.reused, keyframe_spacing(chosen)) == (0, 2)
    refused = run("pack", video("mp4_25"), "--out", tmp_path, "--keyframe-interval", 0)
    assert refused.exit_code == 2 and "keyframe_interval" in refused.output


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_pack_is_redone_in_its_folder_and_keeps_its_files(tmp_path, version):
    folder = shutil.copytree(STORED / f"pack_v{version}", tmp_path / "pack")
    earlier = outputs(folder)
    packed = pack(folder)
    assert first_frames(packed.manifest) == [0, 50] and earlier.items() < outputs(folder).items()


@LAYOUTS
@pytest.mark.parametrize("pattern", ["", "**/*.mp4"])
@pytest.mark.parametrize("out", ["packed", "."])
def test_a_pack_never_reads_its_own_output(tmp_path, pattern, out, shard_size):
    (tmp_path / "clips/0a").mkdir(parents=True)
    for name in ("a.mp4", "clips/b.mp4", "clips/0a/c.mp4"):
        write(tmp_path / name, seconds=0.4)
    source = str(tmp_path / pattern)
    flags = ["--fps", 25, "--size", "48x48", *(["--shard-size", shard_size] if shard_size else [])]
    assert len(pack(tmp_path / out, source, shard_size=shard_size)) == 3
    assert len(pack(tmp_path / out, source, shard_size=shard_size)) == 3
    again = run("pack", source, "--out", tmp_path / out, *flags)
    assert "3 of 3 records packed (3 by an earlier run)" in again.stdout


def test_packing_a_pack_onto_itself_loses_nothing(tmp_path):
    manifest = pack(tmp_path).manifest
    for source in (manifest, tmp_path, str(tmp_path / "**/*.mp4")):
        with pytest.raises(avsync.AVSyncError):
            pack(tmp_path, source)
    assert first_frames(manifest) == [0, 50]


@LAYOUTS
def test_parts_may_be_deleted(tmp_path, shard_size):
    pack(tmp_path, shard_size=shard_size)
    shutil.rmtree(tmp_path / "parts")
    assert first_frames(pack(tmp_path, shard_size=shard_size).manifest) == [0, 50]


def test_another_manifest_in_the_folder_is_not_overwritten(tmp_path):
    avsync.read_manifest(RECORDS).save(tmp_path / "manifest.parquet")
    with pytest.raises(avsync.OutputError, match="not from an earlier avsync pack"):
        pack(tmp_path)


def test_a_password_reaches_no_output(tmp_path):
    (tmp_path / "in").mkdir()
    write(tmp_path / "in/a.mp4", seconds=0.4)
    row = {"video": "a.mp4", "references": [{"type": "video", "path": "a.mp4"}]}
    (tmp_path / "in/train.jsonl").write_text(
        f"{json.dumps(row)}\n{json.dumps({'video': 'no.mp4'})}"
    )
    with http_server(tmp_path / "in") as server:
        root = server.url.replace("://", "://me:hunter2@")
        packed = pack(
            tmp_path / "out", avsync.read_manifest(tmp_path / "in/train.jsonl", root=root)
        )
    assert packed.counts == {"ok": 1, "error": 1}
    for table in (tmp_path / "out").rglob("*.parquet"):
        assert "hunter2" not in str(
            [pq.read_table(table).to_pylist(), pq.read_metadata(table).metadata]
        )
