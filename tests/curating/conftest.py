import pytest

from avsync.curating import run
from tests.support.faults import run_jobs_in_this_process


@pytest.fixture
def quickly(monkeypatch):
    """Without worker processes, which see no patch, and without the report."""
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr(run, "write_report", lambda *arguments: None)
