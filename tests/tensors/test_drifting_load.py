"""A load compares the timestamps that it decodes with those that it planned from."""

import pytest

import avsync
from tests.support.faults import make_video_packets_drift
from tests.support.media import load, numbers, video


@pytest.mark.parametrize("start", [0, 2])
def test_a_drifting_demuxer_fails_the_load(monkeypatch, start):
    path = video("mp4_25")
    assert numbers(load(path, start, num_frames=1).video) == [25 * start]
    make_video_packets_drift(monkeypatch, path)
    with pytest.raises(avsync.SyncError, match=rf"frame {25 * start} .* {start}\.2") as raised:
        load(path, start, num_frames=4)
    assert raised.value.code == "out_of_sync" and path in str(raised.value)
