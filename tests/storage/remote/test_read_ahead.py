"""Rehearsals save the real load its requests, stay within bounds, and change nothing else."""

import shutil
import threading
import time
from functools import partial

import pytest
import torch

import avsync
from avsync.clips.opened import OpenedRecord, expect_clips, read_clips
from avsync.clips.randomness import UNSEEDED
from avsync.storage import retries
from avsync.storage.cache import SizedCache
from avsync.storage.deadline import run_guarded
from avsync.storage.remote import read_ahead
from avsync.storage.remote.read_ahead import ReadAhead
from avsync.storage.sources import open_input
from tests.support.media import numbers, video
from tests.support.servers import http_server

CONTENT = bytes(range(256)) * 4096


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("aiohttp")
    (tmp_path / "file").write_bytes(CONTENT)
    with http_server(tmp_path) as server:
        yield server


def expect_all(url):
    with open_input(url) as data:
        data.expect(0, data.size)


def read_all(url):
    with open_input(url) as data:
        return data.read()


def once_still(measure):
    """The measure's value once it has stopped changing."""
    before = None
    while before != (before := measure()) or not before:
        time.sleep(0.3)
    return before


def test_the_real_load_makes_no_request_of_its_own(server):
    url = f"{server.url}/file"
    with ReadAhead() as ahead:
        ahead.announce("a", partial(expect_all, url))
        with ahead.taking("a"):
            assert read_all(url) == CONTENT
    assert server.requests == 2


def test_a_failed_rehearsal_leaves_the_outcome_to_the_real_load(server):
    server.faults = [404]
    with ReadAhead() as ahead:
        for name in ("file", "absent"):
            ahead.announce(name, partial(expect_all, f"{server.url}/{name}"))
            with ahead.taking(name):
                if name == "file":
                    assert read_all(f"{server.url}/file") == CONTENT
                else:
                    with pytest.raises(avsync.MissingFileError):
                        read_all(f"{server.url}/absent")


def test_the_bytes_held_are_bounded_and_every_load_still_ends(server, monkeypatch):
    monkeypatch.setattr(read_ahead, "MOST_BYTES", limit := 6 * len(CONTENT))
    url = f"{server.url}/file"
    with ReadAhead() as ahead:
        for key in range(20):
            ahead.announce(key, partial(expect_all, url))
        assert once_still(lambda: server.sent_bytes) <= limit
        for key in range(20):
            with ahead.taking(key):
                assert read_all(url) == CONTENT
    assert server.sent_bytes == 20 * len(CONTENT)


def test_only_so_many_loads_are_rehearsed_until_some_are_taken():
    begun = []
    with ReadAhead() as ahead:
        for key in range(500):
            ahead.announce(key, partial(begun.append, key))
        assert once_still(begun.__len__) == read_ahead.LOADS_AHEAD
        ahead.drop(0)
        assert once_still(begun.__len__) == read_ahead.LOADS_AHEAD + 1


def test_throttling_slows_the_reading_ahead(server, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_BACKOFF", 0.001)
    monkeypatch.setattr(retries, "_CAUTIOUS_SECONDS", 60)
    monkeypatch.setattr(retries, "_throttled", retries._throttled)
    begun, go_on, url = [], threading.Event(), f"{server.url}/file"
    with ReadAhead() as ahead:
        for key in range(3):
            server.faults = [503]
            ahead.announce(key, partial(open_input, url))
            with ahead.taking(key):
                open_input(url)
        for key in range(3, 20):
            ahead.announce(key, lambda: begun.append(1) or go_on.wait(20))
        assert once_still(begun.__len__) == 1
        go_on.set()


def test_a_stalled_rehearsal_counts_against_the_loads_own_timeout(server):
    go_on, url = threading.Event(), f"{server.url}/file"
    with ReadAhead() as ahead:
        ahead.announce("a", partial(go_on.wait, 20))
        with ahead.taking("a"), pytest.raises(avsync.ReadTimeoutError, match="file"):
            avsync.load_clip(url, avsync.ClipSpec(), timeout=0.3)
        go_on.set()


def test_a_stalled_rehearsal_does_not_hold_up_the_replacement(server):
    go_on, url = threading.Event(), f"{server.url}/file"
    with ReadAhead() as ahead:
        ahead.announce("a", partial(go_on.wait, 60))
        with ahead.taking("a"):
            with pytest.raises(avsync.ReadTimeoutError):
                run_guarded(partial(read_all, url), 0.3, url)
            assert run_guarded(partial(read_all, url), 20, url) == CONTENT
        go_on.set()


def test_whole_files_from_a_server_without_ranges_count_as_bytes_held(server, monkeypatch):
    def opened(key):
        open_input(url)
        held.append(key)

    monkeypatch.setattr(read_ahead, "MOST_BYTES", 6 * len(CONTENT))
    server.ranges, url, held = False, f"{server.url}/file", []
    with ReadAhead() as ahead:
        for key in range(20):
            ahead.announce(key, partial(opened, key))
        assert once_still(held.__len__) <= 6
        for key in range(20):
            with ahead.taking(key):
                assert read_all(url) == CONTENT


def test_what_many_loads_share_is_fetched_once_even_past_the_limit(server, monkeypatch):
    def build():
        begun.set()
        return read_all(f"{server.url}/file")

    monkeypatch.setattr(read_ahead, "MOST_BYTES", len(CONTENT) // 2)
    begun = threading.Event()
    shared = partial(SizedCache(1).get, "block", build, len)
    with ReadAhead() as ahead:
        for key in range(8):
            ahead.announce(key, shared)
        assert begun.wait(20) and run_guarded(shared, 20, "block") == CONTENT
    assert server.sent_bytes == len(CONTENT)


def test_a_load_uses_its_rehearsals_plan_only_for_the_same_draw(server, tmp_path, monkeypatch):
    shutil.copy(video("mp4_25"), tmp_path / "a.mp4")
    url, spec = f"{server.url}/a.mp4", avsync.ClipSpec(num_frames=2)
    planned, plan = [], OpenedRecord.plan
    monkeypatch.setattr(OpenedRecord, "plan", lambda *a: planned.append(a[1]) or plan(*a))
    with ReadAhead() as ahead:
        for start in (1, 2):
            ahead.announce(start, partial(expect_clips, url, spec, [(1, UNSEEDED)]))
            with ahead.taking(start):
                (clip,) = read_clips(url, spec, [(start, UNSEEDED)])
            assert numbers(torch.from_numpy(clip.video)) == [25 * start, 25 * start + 1]
    assert planned == [1, 1, 2]
