import ctypes
import gc
import platform
from pathlib import Path

import pytest

from avsync import ClipSpec
from avsync.clips.opened import read_clip
from avsync.storage import cache
from benchmarks import harness
from benchmarks.soak import soak
from tests.support.media import video


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's /proc")
def test_memory_descriptors_and_threads_level_off(tmp_path):
    usages, failures = harness.fresh(soak, tmp_path, 5000, {"num_workers": 1})
    assert failures.total() > 400
    assert {"missing_file", "truncated", "corrupt", "no_audio", "timeout"} <= set(failures)
    *_, before, _, last = usages
    assert last.megabytes - before.megabytes < 15
    assert last.descriptors <= before.descriptors + 2 and last.threads <= before.threads + 2


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def bytes_kept_per_load():
    malloc_info = ctypes.CDLL("libc.so.6").mallinfo2
    malloc_info.restype = MallocInfo

    def in_use_after(loads):
        for _ in range(loads):
            read_clip(video("mp4_25"), ClipSpec(num_frames=2, size=(16, 16)), 0.5)
            cache.indexes.clear()
        gc.collect()
        return malloc_info().in_use

    before = in_use_after(100)
    return (in_use_after(300) - before) / 300


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not hasattr(ctypes.CDLL(None), "mallinfo2"),
    reason="asks glibc 2.33 or newer",
)
def test_a_load_leaves_nothing_in_the_c_heap(monkeypatch):
    """Too little for the resident size to show, but a long run makes millions of loads."""
    # What a thread's cache holds counts as in use, and that cache fills slowly.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    assert harness.fresh(bytes_kept_per_load) < 50
