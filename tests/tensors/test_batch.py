"""Padding of batches, and the reuse of their memory."""

import pytest

import avsync
from tests.support.media import load, video


@pytest.mark.parametrize("batched", [False, True])
def test_a_numpy_view_survives_sharing_its_tensor(batched):
    def frames(start):
        clip = load(video("mp4_25"), start, num_frames=8, size=(256, 256), sample_rate=None)
        return (avsync.collate([clip]) if batched else clip).video

    tensor = frames(0)
    view = tensor.numpy()
    before = view.copy()
    tensor.share_memory_()  # as a multiprocessing queue does
    later = [frames(1), frames(2)]
    assert (view == before).all() and (later[0].numpy() != before).any()


def test_every_part_is_padded_along_its_time():
    pytest.importorskip("librosa")
    record = avsync.Record(video("mp4_25"), tracks={"vocals": video("mp4_25")})
    spec = {"audio_context": 1, "mel": avsync.Mel.preset("wav2lip"), "mel_windows": (1, 3)}
    spec |= {"tracks": {"vocals": avsync.AudioTrack()}}
    long, short = (load(record, num_frames=count, **spec) for count in (5, 2))
    batch = avsync.collate([long, short])
    assert batch.tracks.keys() == {"vocals", "vocals_with_context"}
    for name, track in batch.tracks.items():
        count = short.tracks[name].shape[1]
        assert track[1, :, :count].equal(short.tracks[name]) and not track[1, :, count:].any()
        assert batch.tracks_valid[name][1, count - 1 : count + 1].tolist() == [True, False]
    assert batch.mel_windows[1, :2].equal(short.mel_windows) and not batch.mel_windows[1, 2:].any()
    assert batch.mel_windows_valid[1, 2:].tolist() == [False] * 3
