import pytest

import avsync
from avsync.curating import job, one_upload, run
from tests.support.faces import DrawnFaces
from tests.support.faults import run_jobs_in_this_process


@pytest.fixture
def quickly(monkeypatch):
    """Without worker processes, which see no patch, and without the report."""
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr(run, "write_report", lambda *arguments: None)


@pytest.fixture
def curate(monkeypatch, tmp_path):
    """`avsync.curate` for drawn faces, with stand-ins for the face networks."""
    monkeypatch.setattr(one_upload, "load_networks", lambda folder: DrawnFaces())
    monkeypatch.setattr(job, "load_networks", lambda folder: DrawnFaces())
    monkeypatch.setattr(run, "find_models", lambda folder: None)

    def call(source, out="out", **options):
        return avsync.curate(source, tmp_path / out, workers=1, **{"min_face_size": 32} | options)

    return call
