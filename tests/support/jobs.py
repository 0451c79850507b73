"""A job that misbehaves, in a module that worker processes can import."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from avsync.jobs import Job


@dataclass(frozen=True)
class Unruly(Job):
    """Does what the record's text says, and logs each record that it runs."""

    name = "unruly"
    format_version = 1
    schema = pa.schema([("id", pa.string()), ("outcome", pa.string())])

    log: Path

    def settings(self):
        return ""

    def run(self, record, key):
        seen = self.log.exists() and record.id in self.log.read_text().split()
        with self.log.open("a") as log:
            print(record.id, file=log)
        if record.text == "hang":
            time.sleep(600)
        if record.text == "crash" or (record.text == "killed once" and not seen):
            os.kill(os.getpid(), signal.SIGKILL)
        if record.text == "bug":
            raise ZeroDivisionError
        print("noise on standard output")
        return {"id": record.id, "outcome": "done"}

    def lost(self, record, code, message):
        return {"id": record.id, "outcome": code}
