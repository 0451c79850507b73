"""After a reader has named the bytes that it will need, reading them makes no more requests."""

import numpy as np
import pytest
import soundfile

from avsync.media.files import Files
from avsync.storage.sources import requesting_together
from tests.support.media import write
from tests.support.servers import http_server

pytest.importorskip("aiohttp")


def noise(number):
    return np.random.default_rng(number).integers(0, 256, (96, 160, 3), np.uint8)


@pytest.mark.parametrize(
    "how",
    [{}, {"muxer": {"movflags": "negative_cts_offsets"}}, {"codec": "libx265", "audio": "ac3"}],
    ids=["plain", "negative offsets", "hevc and ac3"],
)
def test_a_clip_of_an_mp4(tmp_path, how):
    write(tmp_path / "a.mp4", draw=noise, **how)
    with http_server(tmp_path) as server, Files() as files:
        video, sound = files.video(f"{server.url}/a.mp4"), files.sound(f"{server.url}/a.mp4")
        wanted, before = np.arange(75, 85), server.requests
        with requesting_together():
            video.expect(wanted)
            sound.expect(3 * 48_000, 19_200)
        assert [decoded.index for decoded in video.decode(wanted)] == list(wanted)
        assert sound.read(3 * 48_000, 19_200, 1)[1].all()
        assert server.requests == before + 1


def test_a_part_of_a_wav(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((480_000, 2)), 48_000)
    with http_server(tmp_path) as server, Files() as files:
        sound = files.sound(f"{server.url}/a.wav")
        before = server.requests
        sound.expect(200_000, 200_000)
        assert sound.read(200_000, 200_000, 2)[1].all()
        assert server.requests == before + 1
