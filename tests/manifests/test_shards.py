import io
import json
import os
import pickle
import re
import subprocess
import sys
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avsync
from avsync import ClipDataset, ClipLoader, read_manifest
from avsync.loading.state import Position
from avsync.manifests.shards import parquet
from avsync.storage.cache import SizedCache
from avsync.storage.parquet import row_groups
from avsync.storage.parquet.page_statistics import WithoutPageStatistics
from avsync.storage.sources import Input, open_input
from tests.support.media import CASES, load, numbers, problems, video
from tests.support.shards import NAMES, SPEC, content, digests, write_corpus, write_tar


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("shards"))


@pytest.mark.parametrize("kind", ["parquet", "tar", "dataset"])
def test_shards_give_the_same_clips_as_loose_files(corpus, kind):
    def clips(source):
        return digests(ClipLoader(ClipDataset(source, SPEC), 4, shuffle=False))

    if kind == "dataset":
        datasets = pytest.importorskip("datasets")
        source = datasets.Dataset(pq.read_table(sorted(map(str, _files(corpus["parquet"])))))
    else:
        source = corpus[kind]
    assert clips(source) == clips(corpus["loose"])
    for name, record in zip(NAMES, read_manifest(source), strict=False):
        assert not problems(CASES[name], load(record, 3, num_frames=25))


def _files(pattern):
    return Path(pattern).parent.glob(Path(pattern).name)


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_two_ranks_of_two_workers_cover_an_epoch_and_resume(corpus, kind):
    def loader(rank, **options):
        return ClipLoader(ClipDataset(corpus[kind], SPEC), 2, rank=rank, world_size=2, **options)

    epochs = [[], []]
    for rank in (0, 1):
        original, seen = loader(rank, num_workers=2, endless=True), []
        for batch in islice(original, 6):
            seen += digests([batch])
            if len(seen) == 2:
                state = json.dumps(original.state_dict())
        resumed = loader(rank, endless=True)
        resumed.load_state_dict(json.loads(state))
        assert digests(islice(resumed, 4)) == seen[2:]
        for step, (ids, _, _) in enumerate(seen):
            epochs[step // 3] += ids
    assert sorted(epochs[0]) == sorted(epochs[1]) == [f"{n:03}" for n in range(12)]
    assert epochs[0] != epochs[1]


def test_a_shuffled_epoch_fetches_each_block_once_in_a_bounded_cache(tmp_path, monkeypatch):
    cells = [b"%04d" % n * 250 for n in range(1600)]
    pq.write_table(pa.table({"video": cells}), tmp_path / "a.parquet", row_group_size=20)
    fetched, fetch = [], row_groups.Shard.cells
    monkeypatch.setattr(row_groups.Shard, "cells", lambda *a: fetched.append(a[2]) or fetch(*a))
    monkeypatch.setattr(parquet, "_blocks", SizedCache(20 * 20 * 1100))
    dataset = ClipDataset(tmp_path, SPEC)
    tasks = ClipLoader(dataset, 4)._cursor.sampler.tasks(Position())
    order = [key.index for (keys,) in tasks for key in keys]
    assert [dataset.manifest[n].video.fetch() for n in order] == [cells[n] for n in order]
    assert len(fetched) == 80 and len({n // 20 for n in order[:40]}) >= 8


def test_a_manifest_reads_no_media(tmp_path, monkeypatch):
    columns = {"video": [os.urandom(1 << 20) for _ in range(8)], "caption": list("abcdefgh")}
    columns["embedding"] = list(np.random.default_rng(0).random((8, 50_000)))
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    sizes, read = [], Input.read_at
    monkeypatch.setattr(Input, "read_at", lambda data, at, n: sizes.append(n) or read(data, at, n))
    assert read_manifest(tmp_path / "a.parquet")[7].text == "h" and sum(sizes) < 300_000


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd", "gzip"])
@pytest.mark.parametrize("shape", ["dictionary", "plain", "small pages", "struct", "required"])
def test_every_page_layout_gives_the_same_cells(tmp_path, monkeypatch, shape, codec, version):
    rng = np.random.default_rng(0)
    cells = [rng.bytes(int(n)) + b"abc" * int(n // 4) for n in rng.integers(1, 30_000, 30)]
    cells += cells[:5] if shape == "required" else [None, cells[3], None, None, cells[0]]
    column = [{"bytes": cell, "path": None} for cell in cells] if shape == "struct" else cells
    table = pa.table({"video": [video("mp4_25")] * 35, "audio": column})
    if shape == "required":
        table = table.cast(table.schema.set(1, pa.field("audio", pa.binary(), nullable=False)))
    options = {"compression": codec, "data_page_version": version}
    if shape == "small pages":
        options |= {"write_batch_size": 2, "data_page_size": 1, "dictionary_pagesize_limit": 50_000}
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=shape != "plain", **options)
    monkeypatch.setattr(row_groups, "BLOCK_BYTES", 200_000)
    assert [r.audio and r.audio.fetch() for r in read_manifest(tmp_path / "a.parquet")] == cells


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lz4"},
        {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY"},
    ],
    ids=str,
)
def test_rarer_encodings_give_the_same_cells(tmp_path, monkeypatch, options):
    cells = [bytes([n]) * 1000 for n in range(30)]
    pq.write_table(pa.table({"video": cells}), tmp_path / "a.parquet", **options)
    monkeypatch.setattr(row_groups, "BLOCK_BYTES", 7000)
    assert [record.video.fetch() for record in read_manifest(tmp_path / "a.parquet")] == cells


@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_a_flipped_bit_fails_the_checksum_of_its_page(tmp_path, codec):
    cells, shard = [os.urandom(3 << 20) for _ in range(4)], tmp_path / "a.parquet"
    pq.write_table(pa.table({"video": cells}), shard, compression=codec, write_page_checksum=True)
    damaged = bytearray(shard.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    shard.write_bytes(damaged)
    with pytest.raises(avsync.CorruptMediaError, match="a.parquet.*checksum"):
        read_manifest(shard)[1].video.fetch()


@pytest.mark.parametrize("long_page", [0, 11, 19])
def test_a_page_header_over_arrows_limit_is_read(tmp_path, long_page):
    """Polars 1.33 writes such headers for videos of 8 MB or more."""

    def written(cells):
        table = pa.table({"video": cells, "caption": captions})
        options = {"compression": "none", "use_dictionary": False}
        pq.write_table(table, shard, write_batch_size=1, data_page_size=1, **options)
        return bytearray(shard.read_bytes()), pq.read_metadata(shard).row_group(0).column(0)

    shard = tmp_path / "a.parquet"
    cells, captions = [b"clip%02d" % n for n in range(20)], [f"text {n}" for n in range(20)]
    small, chunk = written(cells)
    pages = small[4 : 4 + chunk.total_compressed_size]
    # pyarrow will not write such a header, so one goes where a longer cell has made room for it.
    pages = pages.replace(b"\x06" + cells[long_page], b"\x80\x80\x80\x08" + bytes(16 << 20), 1)
    room = 16 << 20
    while (grown := written([bytes(room), *cells[1:]]))[1].total_compressed_size != len(pages):
        room += len(pages) - grown[1].total_compressed_size
    shard.write_bytes(grown[0][:4] + pages + grown[0][4 + len(pages) :])

    with pytest.raises(OSError, match="page header"):
        pq.read_table(shard)
    manifest = read_manifest(shard)
    assert [record.video.fetch() for record in manifest] == cells
    assert [record.text for record in manifest] == captions


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_hiding_page_statistics_changes_no_cell(version, dictionary):
    rng = np.random.default_rng(0)
    cells = [rng.bytes(int(n)) if n % 5 else None for n in rng.integers(1, 3000, 40)]
    table = pa.table({"id": range(40), "video": cells, "caption": ["a"] * 40})
    options = {"write_batch_size": 2, "data_page_size": 1, "dictionary_pagesize_limit": 9000}
    options |= {"data_page_version": version, "use_dictionary": dictionary}
    pq.write_table(table, file := io.BytesIO(), write_page_checksum=True, **options)
    chunk = row_groups._bytes_of(pq.read_metadata(file).row_group(0).column(1))
    with open_input(file.getvalue()) as data:
        shortened = WithoutPageStatistics(data, chunk)
        assert shortened.read() != file.getvalue()
        assert pq.ParquetFile(shortened, page_checksum_verification=True).read() == table


def test_large_row_groups_get_one_warning_with_the_remedy(tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(parquet, "_LARGE_ROW_GROUP", 50_000)
    table = pa.table({"video": [os.urandom(10_000) for _ in range(8)]})
    for name, rows in [("small", 4), ("large1", 8), ("large2", 8)]:
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=rows)
    assert len(read_manifest(tmp_path / "small.parquet")) == 8 and not recwarn
    assert len(read_manifest(tmp_path)) == 24
    (warning,) = recwarn
    assert "large" in str(warning.message) and "row_group_size" in str(warning.message)


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_a_damaged_shard_is_named(tmp_path, kind):
    source, shard = write_corpus(tmp_path, 4)[kind], tmp_path / f"1.{kind}"
    manifest, whole = read_manifest(source), shard.read_bytes()
    for size in (0, 3, 1024, len(whole) // 2, len(whole) - (1 if kind == "parquet" else 11_000)):
        shard.write_bytes(whole[:size])
        with pytest.raises(avsync.ManifestError, match=shard.name):
            read_manifest(source)
        with pytest.raises(avsync.RecordError, match=shard.name):
            load(manifest[3], num_frames=2)
    shard.write_bytes(whole[:4] + bytes(len(whole) - 5000) + whole[-4996:])
    with pytest.raises(avsync.RecordError, match=shard.name):
        load(manifest[3], num_frames=2)
    shard.unlink()
    with pytest.raises(avsync.MissingFileError, match=shard.name):
        load(manifest[3], num_frames=2)


def test_tar_members_and_their_roles(tmp_path):
    clip = content(video("mp4_25"))
    first = [("a/1.mp4", clip), ("a/1.control.mp4", content(video("mp4_50"))), ("a/._1.mp4", b"x")]
    write_tar(tmp_path / "0.tar", [*first, ("a/1.json", b'{"caption": "one", "score": null}')])
    write_tar(tmp_path / "1.tar", [("2.mp4", clip), ("2.json", b'{"score": 0.5, "start": 90}')])
    one, two = read_manifest(tmp_path, root=tmp_path / "elsewhere", cut=True)
    assert (one.id, one.text, two.extra["score"], two.start) == ("a/1", "one", 0.5, None)
    loaded = load(one, 1, num_frames=2, tracks={"control": avsync.VideoTrack()})
    assert (numbers(loaded.video), numbers(loaded.tracks["control"])) == ([25, 26], [50, 52])


@pytest.mark.parametrize("times", [{"start": 1, "end": 3}, {"begin": 1, "duration": 2}])
def test_times_in_a_tar_are_applied_or_not_as_the_caller_says(tmp_path, times):
    members = [("1.mp4", b"x"), ("1.json", json.dumps(times).encode()), ("2.mp4", b"y")]
    shard = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(avsync.ManifestError, match="a.tar: its samples have times.*cut=False"):
        read_manifest(shard)
    for cut, segment in [(False, (1, 3)), (True, (None, None))]:
        read_manifest(shard, cut=cut).save(tmp_path / "m.csv")
        for manifest in (read_manifest(shard, cut=cut), read_manifest(tmp_path / "m.csv")):
            assert [(r.start, r.end) for r in manifest] == [segment, (None, None)]


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        ("t_0.5_1.5.mp4 t_0.5_1.5.txt t_0.9_1.9.mp4", {"t_0.5_1.5": "text", "t_0.9_1.9": ""}),
        ("t_0.mp4 t_0.5.mp4 t_0.5.txt t_0.5.mask.mp4", {"t_0": "", "t_0.5": "text mask"}),
        ("Mr.Li.mp4 Mr.Wu.mp4 Mr.Wu.wav", {"Mr.Li": "", "Mr.Wu": "audio"}),
        ("t.mp4 t.part2.mp4 t.part2.txt", {"t": "", "t.part2": "text"}),
        ("v1.0/a.mp4 v1.0/a.pose.mp4 v1.0/a.vocals.wav", {"v1.0/a": "pose vocals"}),
        ("1.mp4 1.0.jpg 1.1.jpg", {"1": "0 1"}),
        ("p_0.jpg p_0.5.jpg", {"p_0": "", "p_0.5": ""}),
        ("1.video.mp4 1.depth.mp4 1.txt", {"1": "text depth"}),
        ("1.video.mp4 1.depth.mp4", {"1": "depth"}),
        ("1.mp4 1.pose.mp4 2.pose.mp4", {"1": "pose", "2": "pose"}),
    ],
)
def test_dots_in_a_tar_s_names(tmp_path, names, samples):
    manifest = read_manifest(write_tar(tmp_path / "a.tar", [(n, b"x") for n in names.split()]))
    parts = (["text"] * bool(r.text) + ["audio"] * bool(r.audio) + list(r.tracks) for r in manifest)
    assert dict(zip((r.id for r in manifest), map(" ".join, parts), strict=True)) == samples


def test_hard_links_in_a_tar_are_followed(tmp_path):
    (tmp_path / "a.mp4").write_bytes(content(video("mp4_25")))
    os.link(tmp_path / "a.mp4", tmp_path / "b.mp4")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("a.mp4", "b.mp4"):
            archive.add(tmp_path / name, name)
    assert numbers(load(read_manifest(tmp_path / "a.tar")[1], num_frames=2).video) == [0, 1]


@pytest.mark.parametrize(
    ("names", "why"),
    [(["1.mp4", "1.mp4"], "twice"), (["1.mp4", "1.webm"], "both")],
)
def test_an_ambiguous_tar_is_refused(tmp_path, names, why):
    with pytest.raises(avsync.ManifestError, match=f"a.tar.*{why}"):
        read_manifest(write_tar(tmp_path / "a.tar", [(name, b"x") for name in names]))


def test_webdataset_members(tmp_path):
    clip = content(video("mp4_25"))
    meta = [("__meta__/about.json", b"{"), ("__meta__/logo.png", b"x"), ("__index.v1__", b"x")]
    sample = [("1.MP4", clip), ("1.TXT", b"one"), ("1.JSON", b'{"score": 2}'), ("1.NPY", b"x")]
    (record,) = read_manifest(write_tar(tmp_path / "a.TAR", meta + sample))
    assert (record.text, record.extra, list(record.tracks)) == ("one", {"score": 2}, ["npy"])
    assert numbers(load(record, num_frames=2).video) == [0, 1]


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("{b,a}.tar", "ba"),
        ("{a,{c,b}}.tar", "acb"),
        ("c.tar::a.tar", "ca"),
        ("{a,b}.tar::sub/{08..09}.tar", "ab89"),
        ("{c,sub/*}.tar", "c89"),
        ("{x,y}/*.tar", "z"),
    ],
)
def test_webdataset_shard_lists(tmp_path, monkeypatch, pattern, ids):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "c", "sub/08", "sub/09", "{x,y}/z"):
        Path(name).parent.mkdir(exist_ok=True)
        write_tar(f"{name}.tar", [(f"{name[-1]}.mp4", name.encode())])
    records = list(read_manifest(pattern))
    assert "".join(record.id for record in records) == ids
    assert "".join(_bytes_of(record.video).decode()[-1] for record in records) == ids


def _bytes_of(source):
    with open_input(source.fetch()) as data:
        return data.read()


def test_braces_that_name_too_many_or_absent_shards(tmp_path):
    with pytest.raises(avsync.ManifestError, match="over 1,000,000 files"):
        read_manifest(f"{tmp_path}/{{0..99999999999}}.tar")
    write_tar(tmp_path / "a.tar", [("1.mp4", b"x")])
    with pytest.raises(avsync.ManifestError, match="b.tar: no such file"):
        read_manifest(f"{tmp_path}/{{a,b}}.tar")


@pytest.mark.parametrize("kind", ["tar", "parquet", "struct"])
def test_a_sample_without_its_video_is_a_counted_failure(tmp_path, kind):
    clip = content(video("mp4_25"))
    if kind == "tar":
        members = [("0.mp4", clip), ("1.txt", b"alone"), ("1.wav", b"x"), ("2.mp4", clip)]
        shard = write_tar(tmp_path / "a.tar", members)
    else:
        cells, shard = [clip, None, clip], tmp_path / "a.parquet"
        cells = [{"bytes": cell, "path": None} for cell in cells] if kind == "struct" else cells
        pq.write_table(pa.table({"video": cells, "id": ["0", "1", "2"]}), shard)
    loader = ClipLoader(ClipDataset(shard, SPEC), 3, shuffle=False)
    (batch,) = loader
    assert batch.ids[::2] == ["0", "2"] and batch.ids[1] != "1"
    assert dict(loader.failures) == {"no_video" if kind == "tar" else "empty_file": 1}


@pytest.mark.parametrize("depth", [101, 900, 100_000])
def test_deeply_nested_json_in_a_tar_is_refused(tmp_path, depth):
    def shard(levels):
        nested = b"[" * levels + b"]" * levels
        return write_tar(tmp_path / "a.tar", [("1.mp4", b"x"), ("1.json", nested)])

    assert len(read_manifest(shard(100))) == 1
    with pytest.raises(avsync.ManifestError, match="a.tar: 1.json: it is nested more than 100"):
        read_manifest(shard(depth))


def test_a_tar_header_with_a_negative_size_is_refused(tmp_path):
    header = tarfile.TarInfo("2.mp4")
    header.size = -512
    first = write_tar(tmp_path / "a.tar", [("1.mp4", b"x")]).read_bytes()[:1024]
    (tmp_path / "a.tar").write_bytes(first + header.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with pytest.raises(avsync.ManifestError, match="a.tar.*damaged"):
        read_manifest(tmp_path / "a.tar")


@pytest.mark.parametrize("name", ["1", "é" * 70, "deep/" * 30 + "1"], ids=len)
def test_an_unstamped_tar_locator_is_compared_with_its_header(tmp_path, name):
    members = [(f"{name}a.mp4", b"first"), (f"{name}b.mp4", b"other")]
    shard = write_tar(tmp_path / "a.tar", members)
    records = read_manifest([{"video": str(record.video)} for record in read_manifest(shard)])
    assert [(r.video.stamp, _bytes_of(r.video)) for r in records] == [(None, m[1]) for m in members]
    write_tar(shard, members[::-1])
    with pytest.raises(avsync.UnreadableFileError, match="a.tar#.*rewritten"):
        _bytes_of(records[0].video)


def _write_shard(path, rows):
    if path.suffix == ".tar":
        pairs = [
            ((f"{n}.mp4", cell), (f"{n}.txt", text.encode())) for n, (cell, text) in enumerate(rows)
        ]
        return write_tar(path, [member for pair in pairs for member in pair])
    table = pa.table(list(zip(*rows, strict=True)), ["video", "caption"])
    pq.write_table(table, path, row_group_size=4, compression="none", write_statistics=False)
    return path


@pytest.mark.parametrize("kind", ["parquet", "tar"])
@pytest.mark.parametrize("order", [[3, 2, 1, 0], [0, 2, 1, 3], [1, 2, 3, 4]], ids=str)
def test_a_rewritten_shard_never_gives_another_rows_media(tmp_path, kind, order):
    rows = [(bytes([n]) * 50_000, f"row {n}") for n in range(5)]  # no name or size tells them apart
    shard = _write_shard(tmp_path / f"a.{kind}", rows[:4])
    manifest = read_manifest(shard)
    pq.write_table(manifest.to_arrow(), tmp_path / "clean.parquet")
    kept = [manifest[1], read_manifest(tmp_path / "clean.parquet")[1]]
    kept += [read_manifest(list(manifest))[1], pickle.loads(pickle.dumps(manifest[1]))]
    shard.unlink()
    _write_shard(shard, rows[:4])  # a copy is not a change
    assert all(_bytes_of(record.video) == rows[1][0] for record in kept)
    shard.unlink()
    _write_shard(shard, [rows[n] for n in order])
    for record in kept:
        with pytest.raises(avsync.UnreadableFileError, match=f"a.{kind}#.*rewritten"):
            _bytes_of(record.video)
    assert _bytes_of(read_manifest(shard)[1].video) == rows[order[1]][0]


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_stamps_change_no_id_or_fingerprint(tmp_path, kind):
    manifest = read_manifest(_write_shard(tmp_path / f"a.{kind}", [(b"x", "one"), (b"y", "two")]))
    column = "video" if kind == "parquet" else "avsync_video"
    rows = manifest.to_arrow().to_pylist()
    assert all(re.search("~[0-9a-f]{8}$", row[column]) for row in rows)
    released = read_manifest([row | {column: row[column][:-9]} for row in rows])
    assert (list(released), released.fingerprint) == (list(manifest), manifest.fingerprint)
    assert _bytes_of(released[1].video) == b"y"


@pytest.mark.parametrize("shape", [(2, 8, 6, 1), (1, 2, 8, 6)])
def test_grey_frames_become_rgb(shape):
    grey = np.arange(96, dtype=np.uint8).reshape(shape)
    (record,) = read_manifest([{"video": grey}])
    assert np.array_equal(record.video.fetch(), grey.reshape(2, 8, 6, 1).repeat(3, 3))


_PEAK_GROWTH = """
import re, sys
from avsync import ClipSpec, read_manifest
from avsync.clips.opened import read_clip
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
clip = read_clip(read_manifest(sys.argv[1])[-1], ClipSpec(num_frames=4))
print(len(clip.video), peak() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("kind", ["row groups", "tar"])
def test_one_row_of_a_gigabyte_shard(tmp_path, kind):
    clip, size = content(video("mp4_25")), 4 << 20
    cells = (clip + size.to_bytes(4, "big") + b"free" + os.urandom(size - 8) for _ in range(256))
    if kind == "tar":
        shard = write_tar(tmp_path / "a.tar", ((f"{n}.mp4", cell) for n, cell in enumerate(cells)))
    else:
        shard = tmp_path / "a.parquet"
        pq.write_table(pa.table({"video": list(cells)}), shard, row_group_size=8)
    try:
        assert shard.stat().st_size > 1 << 30
        printed = subprocess.check_output([sys.executable, "-c", _PEAK_GROWTH, shard], text=True)
    finally:
        shard.unlink()
    frames, growth = map(int, printed.split())
    print(f"peak memory grew by {growth / 1e6:.0f} MB")
    assert frames == 4 and growth < 300e6
