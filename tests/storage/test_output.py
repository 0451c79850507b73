"""Temporary files of live and of killed writers."""

import os
import subprocess
import sys

import pytest

from avsync.storage import output
from tests.support.media import ROOT

KILLED_WRITER = """
import os, pathlib, sys
from avsync.storage.output import atomically
with atomically(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    os._exit(1)
"""


def test_the_next_writer_clears_up_after_a_killed_one(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "a"], cwd=ROOT, check=False)
    assert list(tmp_path.glob("*.partial"))
    (tmp_path / ".mine.partial").write_text("a user's")
    output.write_bytes(tmp_path / "b", b"whole")
    assert sorted(os.listdir(tmp_path)) == [".mine.partial", "b"]


def test_a_live_writers_file_is_left_alone(tmp_path):
    with output.atomically(tmp_path / "a") as partial:
        partial.write_text("whole")
        output.remove_abandoned(tmp_path)
    assert (tmp_path / "a").read_text() == "whole" and os.listdir(tmp_path) == ["a"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_private_file_is_never_readable_by_others(tmp_path):
    with output.atomically(tmp_path / "a", private=True) as partial:
        assert partial.stat().st_mode & 0o077 == 0
        partial.write_text("secret")
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0
