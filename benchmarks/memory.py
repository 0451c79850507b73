"""What a process holds, as Linux reports it. Sizes are in megabytes."""

from __future__ import annotations

import re
from pathlib import Path


def _megabytes(name: str, text: str) -> list[float]:
    return [1024e-6 * int(size) for size in re.findall(rf"^{name}:\s+(\d+) kB", text, re.MULTILINE)]


def resident(process: int | str = "self") -> float:
    return _megabytes("VmRSS", Path(f"/proc/{process}/status").read_text())[0]


def peak() -> float:
    return _megabytes("VmHWM", Path("/proc/self/status").read_text())[0]


def private(process: int | str | None) -> float:
    """Memory of its own: not what it shares with its parent, nor a file's pages in the cache."""
    maps = Path(f"/proc/{process}/smaps").read_text()
    return sum(map(min, _megabytes("Anonymous", maps), _megabytes("Private_Dirty", maps)))
