"""Temporary files of live and of killed writers."""

import errno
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


def test_another_machines_files_are_left_until_they_are_a_day_old(tmp_path):
    other = f".{int(output._PREFIX[1:], 16) ^ 1:04x}"
    for name in ("0" * 12 + ".partial", "0" * 12 + ".lock", "1" * 12 + ".lock"):
        (tmp_path / (other + name)).touch()
    output.remove_abandoned(tmp_path)
    assert len(os.listdir(tmp_path)) == 3
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    output.remove_abandoned(tmp_path)
    assert not os.listdir(tmp_path)


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    with output.taking_turns(tmp_path), output.atomically(tmp_path / "a") as partial:
        partial.write_text("whole")
        output.remove_abandoned(tmp_path)
    assert (tmp_path / "a").read_text() == "whole"
