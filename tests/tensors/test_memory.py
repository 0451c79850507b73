"""The memory of clips and batches is reused, but never under a view of it."""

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
