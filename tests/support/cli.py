"""Run the command line."""

import subprocess
import sys

from typer.testing import CliRunner

from avsync.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "avsync", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}
