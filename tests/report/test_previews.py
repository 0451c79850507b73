"""The stills and playable samples that both reports embed, and the paths that they leave out."""

import io
from functools import partial

import numpy as np
import pytest
from PIL import Image

from avsync import Record
from avsync.clips.opened import OpenedRecord
from avsync.jobs import Runner
from avsync.report import Outline, look_at, preview
from avsync.report.rendering import without_folders
from fixtures.synckit.signals import read_frame_number
from tests.support.media import CASES, heard_at, load, numbers, pictures, video, write


def test_stills_come_in_the_order_asked_for_and_a_sample_keeps_its_sync():
    with OpenedRecord(Record(video("mp4_25"), audio_offset=0.2)) as opened:
        made = preview(opened, [50, 3, 50], (2, 3))
    shown = [read_frame_number(np.asarray(Image.open(io.BytesIO(s.jpeg)))) for s in made.stills]
    assert shown == [50, 3, 50] and [still.time for still in made.stills] == [2, 0.12, 2]
    clip = load(made.mp4)
    assert numbers(clip.video) == list(range(50, 75))
    assert heard_at(clip.audio, seed=CASES["mp4_25"]["seed"]) == pytest.approx(1.8, abs=0.002)


def test_an_outline_moves_with_the_video(tmp_path):
    dark = write(
        tmp_path / "a.mp4", seconds=1, audio=None, draw=lambda n: np.zeros((90, 160, 3), "u1")
    )
    outline = Outline([(0.1, 0.2, 0.3, 0.8), (0.6, 0.2, 0.8, 0.8)], [0, 0.96])
    with OpenedRecord(dark["video"]) as opened:
        frames = pictures(load(preview(opened, (), (0, 1), [outline]).mp4, sample_rate=None).video)
    lefts = (frames[:, frames.shape[1] // 2, :, 1] > 100).argmax(1) / frames.shape[2]
    assert lefts == pytest.approx(np.linspace(0.1, 0.6, 25), abs=0.02)


def test_stalls_and_mute_files_play_and_a_broken_file_gives_none():
    work = partial(preview, play=(0, 8), largest=(24, 40))
    tasks = [(Record(video(name)), work) for name in ("vfr_screen", "no_audio", "not_media")]
    stalling, mute, broken = look_at(tasks, Runner(workers=1))
    assert stalling.mp4 and mute.mp4 and broken is None


def test_only_absolute_paths_lose_their_folders():
    record = Record("/home/me/a b.mp4", "sound/a.wav", tracks={"mask": "file:///home/me/masks/"})
    text = "/home/me/a b.mp4: 5 ms / s, sound/a.wav, file:///home/me/masks/3.png, s3://b/a.mp4"
    assert (
        without_folders(text, record) == "a b.mp4: 5 ms / s, sound/a.wav, masks/3.png, s3://b/a.mp4"
    )
