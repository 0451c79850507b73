"""Throttling, and servers that forbid."""

import email.utils
import time

import pytest

import avsync
from avsync import ClipDataset, read_manifest
from avsync.storage import places, retries
from avsync.storage.urls import with_options
from tests.support.media import CORPUS, load, numbers
from tests.support.servers import http_server, without_aws_settings
from tests.support.shards import SPEC


@pytest.fixture(params=["http", "s3"])
def served(request, monkeypatch):
    """A server, and the URL of the corpus on it."""
    pytest.importorskip("s3fs" if request.param == "s3" else "aiohttp")
    without_aws_settings(monkeypatch)
    with http_server(CORPUS.parent) as server:
        if request.param == "http":
            yield server, f"{server.url}/{CORPUS.name}"
        else:
            options = {"key": "dummy", "secret": "dummy", "endpoint_url": server.url}
            yield server, with_options(f"s3://{CORPUS.name}", options)


@pytest.mark.parametrize("status", [429, 503])
def test_throttling_is_waited_out(served, monkeypatch, status):
    server, folder = served
    monkeypatch.setattr(retries, "_FIRST_BACKOFF", 0.001)
    server.faults = [status] * 8  # more than three attempts' requests
    clip = load(places.join(folder, "mp4_25.mp4"), num_frames=2)
    assert numbers(clip.video) == [0, 1] and not server.faults


def test_retry_after_is_obeyed_and_no_record_is_replaced():
    pytest.importorskip("aiohttp")
    with http_server(CORPUS) as server:
        dataset = ClipDataset([f"{server.url}/mp4_25.mp4", f"{server.url}/mp4_50.mp4"], SPEC)
        dataset[0]
        server.faults, server.retry_after, began = [429, 429], "1", time.monotonic()
        clip = dataset[0]
        assert time.monotonic() - began >= 1
    assert clip.id.endswith("mp4_25.mp4") and not clip.failures


def test_retry_after_as_a_date_or_as_nonsense():
    soon = email.utils.formatdate(time.time() + 100, usegmt=True)
    assert 50 < retries._retry_after({"retry-after": soon}) <= 100
    assert retries._retry_after({"retry-after": "soon"}) == retries._retry_after({}) == 0


def test_throttling_without_end_is_a_timeout():
    pytest.importorskip("aiohttp")
    with http_server(CORPUS) as server:
        url = f"{server.url}/mp4_25.mp4"
        load(url, num_frames=1)
        server.faults, server.retry_after, server.requests = [503] * 99, "3600", 0
        with pytest.raises(avsync.ReadTimeoutError, match="mp4_25.mp4"):
            avsync.load_clip(url, SPEC, timeout=1)
        assert server.requests == 1


def test_forbidden_is_not_missing(served):
    server, folder = served
    server.allows = lambda request: False
    with pytest.raises(avsync.UnreadableFileError, match="mp4_25.mp4: permission is denied"):
        load(places.join(folder, "mp4_25.mp4"), num_frames=1)
    for name in ("rows.csv", "a.tar", "a.parquet"):
        with pytest.raises(avsync.ManifestError, match=f"{name}: permission is denied"):
            read_manifest(places.join(folder, name))
    with pytest.raises(avsync.UnreadableFileError, match="permission is denied"):
        places.exists(places.join(folder, "a.mp4"))


def test_a_root_that_calls_missing_files_forbidden_gives_way_to_the_next(served):
    server, folder = served
    server.missing_status = 403
    absent, present = places.join(folder, "other/mp4_25.mp4"), places.join(folder, "mp4_25.mp4")
    assert places.first_existing([absent, present]) == present
    assert places.first_existing([str(CORPUS / "absent"), absent]) == absent
