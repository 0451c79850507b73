import gc
import io
import os
import pickle
import threading
import time
import tracemalloc
from pathlib import Path

import fsspec
import numpy as np
import pytest
import soundfile
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

import avsync
from avsync import ClipSpec, Record
from avsync.storage import deadline
from tests.support.media import CORPUS, load, numbers, video, write

PLAIN = Path(video("mp4_25"))
SHORT = ClipSpec(num_frames=5)


@pytest.fixture(autouse=True)
def leaks_no_descriptor():
    def open_files():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return {link for link in links if "pytest-" in link or "fixtures" in link}

    if not os.path.isdir("/proc/self/fd"):
        yield
        return
    gc.disable()  # a file that only the collector closes is a leak too
    before = open_files()
    yield
    after = open_files()
    gc.enable()
    assert after <= before


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("nowhere.mp4", avsync.MissingFileError),
        ("zero_bytes.mp4", avsync.EmptyFileError),
        ("not_media.mp4", avsync.NotMediaError),
        ("truncated_mp4.mp4", avsync.TruncatedMediaError),
        ("truncated_mkv.mkv", avsync.TruncatedMediaError),
        ("missing_moov.mp4", avsync.TruncatedMediaError),
        ("corrupt_bytes.mp4", avsync.CorruptMediaError),
        ("no_audio.mp4", avsync.NoAudioError),
        ("all_agree.wav", avsync.NoVideoError),
        ("sidecar_mp3.mp3", avsync.NoVideoError),
        ("", avsync.UnreadableFileError),
    ],
)
def test_each_cause_has_its_own_error(name, error):
    with pytest.raises(avsync.AVSyncError) as caught:
        load(CORPUS / name)
    assert type(caught.value) is error
    assert str(caught.value).startswith(f"{CORPUS / name}: ")


def test_sound_that_ends_before_a_clip_of_fixed_length_has_its_own_error():
    with pytest.raises(avsync.ShortAudioError, match="short_audio.mp4: .*gaps='fill'"):
        load(CORPUS / "short_audio.mp4", num_frames=200)


def test_errors_survive_a_process_boundary():
    errors = [getattr(avsync, name) for name in avsync.__all__ if name.endswith("Error")]
    assert len({error.code for error in errors}) == len(errors)
    for error in errors:
        copy = pickle.loads(pickle.dumps(error("why", "a.mp4")))
        assert (type(copy), str(copy), str(error("why"))) == (error, "a.mp4: why", "why")


def test_damage_spoils_only_the_clips_that_depend_on_it():
    assert numbers(load(video("corrupt_bytes"), num_frames=10).video) == list(range(10))
    assert numbers(load(video("corrupt_bytes"), 6, num_frames=3).video) == [150, 151, 152]
    with pytest.raises(avsync.CorruptMediaError, match="video near"):
        load(video("corrupt_bytes"), 5, num_frames=3, sample_rate=None)


@pytest.mark.parametrize(
    "name", ["mp4_25", "hevc_open_gop", "mkv_aac", "ts_offset", "avi_mp3", "webm_opus", "av1"]
)
@pytest.mark.slow
def test_random_damage_gives_a_clip_or_an_avsync_error(name):
    rng, content, refused = np.random.default_rng(0), Path(video(name)).read_bytes(), 0
    for attempt in range(30):
        # Headers and indexes lie at the two ends, so those get half of the damage.
        at = int(rng.integers(len(content)) if attempt % 2 else rng.integers(-6000, 1000))
        at, size = at % len(content), int(rng.choice([4, 4, 3000]))
        try:
            load(content[:at] + rng.bytes(size) + content[at + size :], size=(16, 16))
        except avsync.RecordError:
            refused += 1
    assert refused


def test_a_download_whose_tail_was_never_written():
    content = Path(video("mkv_aac")).read_bytes()
    with pytest.raises(avsync.TruncatedMediaError, match="data ends at"):
        load(content[: len(content) // 2].ljust(len(content), b"\0"), num_frames=5)


def test_a_cut_off_sidecar_or_image_is_named(tmp_path):
    (tmp_path / "cut.wav").write_bytes((CORPUS / "all_agree.wav").read_bytes()[:50_000])
    with pytest.raises(avsync.TruncatedMediaError, match="cut.wav"):
        load(Record(PLAIN, tmp_path / "cut.wav"), num_frames=5)
    Image.effect_noise((64, 64), 50).save(content := io.BytesIO(), "JPEG")
    with pytest.raises(avsync.TruncatedMediaError):
        load(content.getvalue()[:900], sample_rate=None)


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile inner.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST",
    ],
    ids=["concat", "playlist"],
)
@pytest.mark.parametrize("name", ["outer.mp4", "outer.m3u8"])
def test_a_file_cannot_open_another(tmp_path, monkeypatch, script, name):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "inner.ts", seconds=1)
    (tmp_path / name).write_text(script.format(tmp_path / "inner.ts"))
    with pytest.raises(avsync.NotMediaError):
        load(name, num_frames=1)


def test_limits_are_refused_before_allocating(tmp_path):
    soundfile.write(tmp_path / "many.wav", np.zeros((16000, 17)), 16000)
    Image.new("1", (9000, 9000)).save(tmp_path / "wide.png")
    content = bytearray(PLAIN.read_bytes())
    at = content.rindex(b"avc1") + 28
    content[at : at + 4] = (16000).to_bytes(2, "big") * 2
    tracemalloc.start()
    for source, spec, cause in [
        (PLAIN, {"size": (4096, 4096)}, "9.4 GiB"),
        (PLAIN, {"size": (9000, 9000), "num_frames": 1}, "9000x9000"),
        (PLAIN, {"num_frames": 10**9, "short_clip": "hold"}, "GiB"),
        (bytes(content), {}, "16000x16000"),
        (tmp_path / "wide.png", {"sample_rate": None}, "9000x9000"),
        (Record(PLAIN, tmp_path / "many.wav"), {}, "17 audio channels"),
    ]:
        with pytest.raises(avsync.LimitError, match=cause):
            load(source, **spec)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("name", ["-a b:c.mp4", "ü 猫.mp4", "a%d*[1].mp4"])
def test_awkward_names_are_plain_files(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(PLAIN.read_bytes())
    assert numbers(load(name, 1, num_frames=1).video) == [25]


def test_bytes_and_urls():
    fsspec.filesystem("memory").pipe("/clips/a.mp4", PLAIN.read_bytes())
    for source in (PLAIN.read_bytes(), "memory://clips/a.mp4", PLAIN.as_uri()):
        assert numbers(load(source, 1, num_frames=1).video) == [25]
    with pytest.raises(avsync.MissingFileError, match="memory://clips/b.mp4"):
        load("memory://clips/b.mp4")


def test_a_changed_file_is_not_read_through_its_old_index(tmp_path):
    for name, fps in [("mp4_25", 25), ("mp4_50", 50)]:
        (tmp_path / "a.mp4").write_bytes(Path(video(name)).read_bytes())
        assert numbers(load(tmp_path / "a.mp4", 1, num_frames=1).video) == [fps]


def test_metadata_that_is_not_utf8():
    content = Path(video("mkv_aac")).read_bytes().replace(b"Lavc", b"\xff\xfe\xe9\xe9")
    assert numbers(load(content, num_frames=1).video) == [0]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_that_nobody_writes_to_times_out(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(avsync.ReadTimeoutError, match="pipe.wav: .*within 0.3 s"):
        avsync.load_clip(Record(PLAIN, tmp_path / "pipe.wav"), SHORT, timeout=0.3)


class Faulty(MemoryFileSystem):
    """Serves the plain file, and calls `fault` when its middle is read."""

    protocol, cachable = "faulty", False
    fault, files = None, ()

    def _open(self, path, *args, **kwargs):
        class File(io.BytesIO):
            def read(self, size=-1):
                if 60_000 < self.tell() < 100_000:
                    Faulty.fault()
                return super().read(size)

        Faulty.files += (File(PLAIN.read_bytes()),)
        return Faulty.files[-1]


fsspec.register_implementation("faulty", Faulty, clobber=True)


def test_blocked_reads_time_out_are_capped_and_close_their_files(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Faulty, "fault", release.wait)
    monkeypatch.setattr(deadline, "MAX_STUCK_THREADS", 2)
    for cause in ("did not finish", "did not finish", "still blocked"):
        with pytest.raises(avsync.ReadTimeoutError, match=cause):
            avsync.load_clip("faulty://a.mp4", ClipSpec(), timeout=0.5)
    release.set()
    while any(thread.is_alive() for thread in deadline._stuck):
        time.sleep(0.01)
    assert Faulty.files and all(file.closed for file in Faulty.files)
    assert len(avsync.load_clip(PLAIN, SHORT).video) == 5


def test_a_failing_read_is_not_mistaken_for_damage(monkeypatch):
    def fault():
        raise OSError("the disk is gone")

    monkeypatch.setattr(Faulty, "fault", fault)
    with pytest.raises(avsync.UnreadableFileError, match="a.mp4: .*the disk is gone"):
        load("faulty://a.mp4")
