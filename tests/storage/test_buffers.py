"""Output memory is recycled, but never while anything can still see it."""

import multiprocessing

import pytest
import torch

from avsync.storage import buffers
from tests.support.media import load, numbers, video

VIEWS = {
    "tensor": lambda frames: frames,
    "slice": lambda frames: frames[3:].permute(0, 2, 3, 1),
    "numpy": lambda frames: frames.numpy()[2, 1],
    "dlpack": lambda frames: torch.from_dlpack(frames[1]),
    "storage": lambda frames: torch.empty(0, dtype=torch.uint8).set_(frames.untyped_storage()),
}


def frames(start):
    return load(video("mp4_25"), start, num_frames=25, sample_rate=None).video


@pytest.fixture(autouse=True)
def empty_pool():
    buffers._idle.clear()


def test_a_dropped_clips_memory_serves_the_next():
    frames(0)
    (block,) = buffers._idle
    again = frames(1)
    assert again.data_ptr() == block.ctypes.data and numbers(again) == list(range(25, 50))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_what_the_user_still_holds_is_never_overwritten(view):
    kept = view(frames(0))
    before = torch.as_tensor(kept).clone()
    frames(1), frames(2)
    assert torch.equal(torch.as_tensor(kept), before)


def test_a_forked_process_and_its_parent_leave_each_other_alone():
    context = multiprocessing.get_context("fork")
    kept, overwritten = [frames(0)], context.Event()

    def child():
        assert overwritten.wait(60) and numbers(kept[0]) == list(range(25))

    (process := context.Process(target=child)).start()
    address = kept.pop().data_ptr()
    assert frames(2).data_ptr() == address
    overwritten.set()
    process.join()
    assert process.exitcode == 0


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_MOST_IDLE_BYTES", 5 << 20)
    arrays = [buffers.empty((2 << 20,)) for _ in range(6)]
    assert len({array.ctypes.data for array in arrays}) == 6
    del arrays
    assert len(buffers._idle) == 2
