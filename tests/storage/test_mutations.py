"""Damaged input to the hand-written parsers ends in a result or a typed error, and ends soon.

AVSYNC_TEST_MUTATIONS sets the number of mutants of each file, for a longer search.
"""

import io
import os
import random
import re
import subprocess
import sys
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avsync
from avsync import read_manifest
from avsync.media.array import ArrayFile
from avsync.media.containers import headers, mp4, other_formats
from avsync.media.containers.container import Container
from avsync.media.containers.declared_crop import pixel_crop
from avsync.storage.deadline import run_guarded
from avsync.storage.parquet.page_statistics import WithoutPageStatistics
from avsync.storage.sources import open_input
from tests.support.media import CORPUS, npy
from tests.support.shards import write_corpus, write_tar

COUNT = int(os.environ.get("AVSYNC_TEST_MUTATIONS", 50))
SECONDS, BYTES = 30, 64 << 20  # each original takes milliseconds, and under a megabyte
_EXTREMES = [0, 1, 7, 8, 0xFFFF, 0x0FFFFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
_WORDS = [b"-1", b"9" * 25, b"(" * 50, b"1e999", b"\xff", b"\0", b"#", b"@", b"~", b"?", b"None"]


def mutants(original, spans):
    """Copies with one to three changes within `spans`, where the structure is."""
    for seed in range(COUNT):
        rng, changed = random.Random(seed), bytearray(original)
        for _ in range(rng.randint(1, 3)):
            span = rng.choice(spans)
            at, kind = rng.choice(span), rng.randrange(10)
            if kind < 3 and at < len(changed):
                changed[at] ^= 1 << rng.randrange(8)
            elif kind < 7:  # fields are aligned within their box
                at -= (at - span.start) % 4
                changed[at : at + 4] = rng.choice(_EXTREMES).to_bytes(4)
            elif kind < 9:
                word = rng.choice(_WORDS)
                changed[at : at + len(word)] = word
            else:
                del changed[at : at + rng.choice([1, 8, len(changed)])]
        yield seed, bytes(changed)


def survives(parse, original, spans):
    parse(original)
    refused, faults = 0, []
    tracemalloc.start()
    try:
        for seed, mutant in mutants(original, spans):
            tracemalloc.reset_peak()
            try:
                run_guarded(lambda mutant=mutant: parse(mutant), SECONDS, "mutant")
            except avsync.ReadTimeoutError:
                faults.append((seed, "too slow"))
            except avsync.AVSyncError:
                refused += 1
            except Exception as error:
                faults.append((seed, repr(error)))
            if (peak := tracemalloc.get_traced_memory()[1]) > BYTES:
                faults.append((seed, f"{peak:,} bytes"))
    finally:
        tracemalloc.stop()
    assert not faults
    assert refused  # or else the changes have missed the structure


def _packet_tables(file):
    with open_input(file) as data:
        container = Container(data)
        try:
            for stream in container.streams("video") + container.streams("audio"):
                container.table(stream.index)
            for stream in container.streams("video"):
                container.crop(stream.index, (96, 320))
        finally:
            container.close()


@pytest.mark.parametrize("name", ["copy_cut", "mp4_fragmented", "clean_aperture"])
def test_mp4_boxes(name):
    def parse(file):
        with open_input(file) as data:
            for track in mp4.read_tracks(data):
                track.edits()
        _packet_tables(file)

    original = next(CORPUS.parent.glob(f"*corpus/{name}.mp4")).read_bytes()
    kinds = rb"ftyp|moov|trak|[mt][vkdf]hd|elst|stsd|clap|[cs]tts|stss|stsz|trun"
    found = re.finditer(kinds, original)
    survives(parse, original, [range(box.start() - 4, box.start() + 28) for box in found])


def test_a_fragmented_file_whose_track_id_would_hang_ffmpeg():
    file = bytearray((CORPUS / "mp4_fragmented.mp4").read_bytes())
    file[file.index(b"tkhd") + 16] = 0x80
    with open_input(bytes(file)) as data, pytest.raises(avsync.CorruptMediaError):
        mp4.read_tracks(data)


@pytest.mark.parametrize("name", ["mkv_aac.mkv", "sidecar_wav.wav"])
def test_file_headers(name):
    def parse(file):
        head = file[: headers.HEAD_BYTES]
        headers.is_still(head), headers.is_sound_file(head), other_formats.refusal(head)
        with open_input(file) as data:
            data.check_size(headers.declared_size(head))
            pixel_crop(data, 0, (96, 320))

    survives(parse, (CORPUS / name).read_bytes(), [range(64), range(500)])


@pytest.mark.parametrize("order", "CF")
def test_npy_headers(order):
    def parse(file):
        with open_input(file) as data:
            array = ArrayFile(data)
            array.rows(np.array([0, array.shape[0] - 1]))

    original = npy(np.zeros((20, 1000, 10), np.uint8, order))
    shape = original.index(b"(")
    survives(parse, original, [range(80), range(shape, shape + 14)])


def test_parquet_page_headers():
    table = pa.table({"video": [b"clip%d" % n for n in range(4)]})
    options = {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 1}
    pq.write_table(table, original := io.BytesIO(), **options)
    size = pq.read_metadata(original).row_group(0).column(0).total_compressed_size
    chunk = range(4, 4 + size)

    def parse(file):
        with open_input(file) as data:
            try:
                WithoutPageStatistics(data, chunk).read()
            except OSError as error:  # as `open_shard` reports it
                raise avsync.CorruptMediaError(str(error), "shard") from error

    survives(parse, original.getvalue(), [chunk])


_FLIP_EVERY_BIT = """
import os, sys
import avsync

path, original = sys.argv[1], open(sys.argv[1], "rb").read()
footer = 8 + int.from_bytes(original[-8:-4], "little")
for bit in range(8 * (len(original) - footer), 8 * len(original)):
    flipped = bytearray(original)
    flipped[bit // 8] ^= 1 << bit % 8
    os.unlink(path)
    with open(path, "wb") as file:
        file.write(flipped)
    try:
        print([record.video.fetch() for record in avsync.read_manifest(path)])
    except avsync.AVSyncError:
        print("refused")
"""


@pytest.mark.slow
def test_a_flipped_bit_in_a_parquet_footer(tmp_path):
    """In a process of its own, since some of these make pyarrow abort."""
    table = pa.table({"video": [b"one", b"two"], "audio": [None, b"x"]})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    command = [sys.executable, "-c", _FLIP_EVERY_BIT, tmp_path / "a.parquet"]
    results = subprocess.check_output(command, text=True).splitlines()
    assert set(results) == {"[b'one', b'two']", "refused"}


def test_a_flipped_bit_in_a_column_s_name(tmp_path):
    pq.write_table(pa.table({"video": ["a.mp4"], "start": [1.0]}), file := tmp_path / "a.parquet")
    file.write_bytes(file.read_bytes().replace(b"start", b"staru", 1))
    with pytest.raises(avsync.ManifestError, match="named both 'start' and 'staru'"):
        read_manifest(file)


def _read_everything(source):
    for record in read_manifest(source):
        with open_input(record.video.fetch()) as data:
            data.read()


def _with_checksums(archive, starts):
    """`tarfile` looks no further than a header's checksum if that is wrong."""
    archive = bytearray(archive)
    for start in starts:
        archive[start + 148 : start + 156] = b" " * 8
        archive[start + 148 : start + 155] = b"%06o\0" % sum(archive[start : start + 512])
    return archive


def test_tar_headers_and_json(tmp_path):
    members = [("1.mp4", b"x" * 600), ("1.json", b'{"caption": "a", "n": [1, {"b": 2.5}]}')]
    members += [("é" * 60 + ".jpg", b"y"), ("3.mp4", b"z"), ("3.txt", b"three")]
    shard = write_tar(tmp_path / "a.tar", members)
    original = shard.read_bytes()
    starts = [found.start() - 257 for found in re.finditer(b"ustar", original)]
    with tarfile.open(shard) as archive:
        json_start = archive.getmember("1.json").offset_data

    def parse(file):
        shard.write_bytes(_with_checksums(file, starts))
        _read_everything(shard)

    fields = [(0, 8), (124, 136), (156, 160)]  # the name, the size and the type
    spans = [range(start + low, start + high) for start in starts for low, high in fields]
    texts = (json_start, original.index(b" path=") - 3)
    survives(parse, original, spans + 3 * [range(start, start + 38) for start in texts])


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_locators(tmp_path, kind):
    write_corpus(tmp_path, 2, 1)
    locator = read_manifest(tmp_path / f"0.{kind}")[1].video.locator.encode()

    def parse(text):
        manifest = read_manifest([{"video": text.decode(errors="replace")}])
        assert manifest.fingerprint
        manifest.selection.blocks()
        source = manifest[0].video
        with open_input(source if isinstance(source, str) else source.fetch()) as data:
            data.read()

    survives(parse, locator, [range(locator.index(b"#") - 3, len(locator))])
