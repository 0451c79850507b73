import pytest

import avsync
from tests.support.browser import browser  # noqa: F401
from tests.support.faults import run_jobs_in_this_process


@pytest.fixture
def check(tmp_path, monkeypatch):
    """`avsync.check` in this process, into a new folder each time, with no pictures made."""
    run_jobs_in_this_process(monkeypatch)
    monkeypatch.setattr("avsync.auditing.report.looks._PICTURED", 0)

    def run(records, *arguments, **options):
        out = tmp_path / f"check{len(list(tmp_path.glob('check*')))}"
        return avsync.check(records, out, *arguments, workers=1, **options)

    return run
