"""Frame counts that a video model's temporal compression accepts."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class FrameRule:
    """The counts `step * n + offset`, for n = 0, 1, 2 and so on."""

    step: int = 1
    offset: int = 0

    @classmethod
    def parse(cls, text: str | None) -> FrameRule:
        """Read "4n", "4n+1" and the like. None allows every count."""
        if text is None:
            return cls()
        match = re.fullmatch(r"([1-9]\d*)n(?:\+(\d+))?", str(text).replace(" ", ""))
        if not match:
            raise ValueError(f"{text!r} is not a rule such as '4n' or '4n+1'")
        return cls(int(match[1]), int(match[2] or 0))

    def floor(self, count: int) -> int:
        """Return the largest allowed count up to `count`, or 0 if there is none."""
        return 0 if count < self.offset else count - (count - self.offset) % self.step

    def ceil(self, count: int) -> int:
        """Return the smallest allowed count from `count` up."""
        return max(self.offset, count + (self.offset - count) % self.step)
