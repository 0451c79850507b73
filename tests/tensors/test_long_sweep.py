"""Ten minutes at 29.97 fps, swept at 25 with overlap, joined, saved and loaded again."""

import tracemalloc

import numpy as np
import pytest

import avsync
from fixtures.synckit.signals import locate_audio, render_audio, render_frame
from tests.support.media import NTSC, SEED, load, numbers, write

SECONDS, RATE, OVERLAP = 600, 16_000, 9
CYCLE = 997  # frames after which the numbers repeat, so that each picture is drawn only once


@pytest.mark.slow
def test_the_end_is_within_a_sample_of_its_sound(tmp_path):
    drawn = [render_frame(n, 160, 96) for n in range(CYCLE)]
    wave = np.zeros((1, SECONDS * RATE), np.float32)
    wave[:, -8 * RATE :] = render_audio(SEED, RATE, 0, 8 * RATE, 1)  # it states its time from 592 s
    options = {"fps": NTSC, "rate": RATE, "wave": wave, "options": {"preset": "ultrafast"}}
    write(tmp_path / "long.mp4", seconds=SECONDS, draw=lambda n: drawn[n % CYCLE], **options)

    tracemalloc.start()
    with (
        avsync.open(tmp_path / "long.mp4", avsync.ClipSpec(num_frames=81, fps=25)) as source,
        avsync.ClipWriter(tmp_path / "out.mp4", fps=25, sample_rate=RATE) as writer,
    ):
        for number, plan in enumerate(source.sweep(OVERLAP)):
            clip, first = source.read(plan), OVERLAP if number else 0
            stop = plan.real_frames
            writer.write(clip.video[first:stop], clip.audio[:, first * 640 : stop * 640])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * clip.video.nbytes

    end = load(tmp_path / "out.mp4", 598)
    assert numbers(end.video) == [round((598 + n / 25) * NTSC) % CYCLE for n in range(50)]
    seconds, _ = locate_audio(end.audio.numpy()[:, : RATE // 2], RATE, SEED)
    assert seconds == pytest.approx(598 - 592, abs=1 / RATE)
