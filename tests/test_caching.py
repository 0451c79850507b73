"""One record's stalled file must not hold up another thread's."""

import threading

import avsync
from avsync.record import Embedded
from tests.support.media import CORPUS, load, numbers, video


def test_a_stalled_source_holds_up_no_other_load():
    fetching, go_on = threading.Event(), threading.Event()

    class Stalling(Embedded):
        def __str__(self):
            return "stalling"

        def fetch(self):
            fetching.set()
            go_on.wait(60)
            return (CORPUS / "mp4_25.mp4").read_bytes()

    stalled = threading.Thread(target=load, args=(Stalling(),), kwargs={"num_frames": 1})
    stalled.start()
    try:
        assert fetching.wait(30)
        clip = avsync.load_clip(video("mp4_25"), avsync.ClipSpec(num_frames=2), timeout=20)
        assert numbers(clip.video) == [0, 1] and stalled.is_alive()
    finally:
        go_on.set()
        stalled.join()
