"""`check` on files behind a login."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

import avsync
from tests.support.auditing import findings_of
from tests.support.faults import run_jobs_in_this_process
from tests.support.media import CORPUS
from tests.support.servers import http_server

SECRET = "dummy-token"


@pytest.fixture
def server():
    pytest.importorskip("aiohttp")
    with http_server(CORPUS) as server:
        server.allows = lambda request: SECRET in f"{request.path} {request.headers}"
        yield server


def everything_shown(audit):
    return f"{audit.table.to_pylist()} {audit.report.read_text()} {audit._repr_html_()}"


def test_storage_options_reach_the_workers_and_no_output(server, tmp_path):
    urls = [f"{server.url}/{name}.mp4" for name in ("rotated", "gone")]
    options = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    audit = avsync.check(urls, tmp_path, storage_options=options, quick=True, workers=1)
    assert findings_of(audit) == [["warning rotated"], ["error missing_file"]]
    assert "data:image/jpeg" in everything_shown(audit) and SECRET not in everything_shown(audit)
    assert [SECRET in repr(r) for r in pq.read_table(audit.manifest).to_pylist()] == [False]


def test_a_signature_in_a_url_stays_out_of_the_results(server, tmp_path, monkeypatch):
    run_jobs_in_this_process(monkeypatch)
    names = ("audio_gap_mp4", "frozen_video", "no_audio", "gone")
    urls = [f"{server.url}/{name}.mp4?X-Amz-Signature={SECRET}" for name in names]
    audit = avsync.check(urls, tmp_path, workers=1)
    assert audit.counts == {"ok": 0, "warning": 1, "error": 3}
    assert "frozen_video" in everything_shown(audit) and SECRET not in everything_shown(audit)
    assert SECRET not in repr(pq.read_table(tmp_path / "parts").to_pylist())


def test_a_roots_signature_is_in_no_file_that_a_check_writes(server, tmp_path):
    manifest = avsync.read_manifest(["rotated.mp4"], root=f"{server.url}/?token={SECRET}")
    audit = avsync.check(manifest, tmp_path, quick=True, formats=["csv", "jsonl"], workers=1)
    assert findings_of(audit) == [["warning rotated"]]
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        is_table = path.suffix == ".parquet"
        assert SECRET not in (
            str(pq.read_table(path).to_pylist()) if is_table else path.read_text()
        )
