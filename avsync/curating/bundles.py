"""Bundle face tracks into tar files.

A file is named after its content. So a resumed run cites the same files as an unbroken one, and
a run with other settings does not change the tracks under a manifest that is still in place.
"""

from __future__ import annotations

import hashlib
import io
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from avsync.record import ByteRange
from avsync.storage.output import atomically, remove_abandoned
from avsync.storage.tar import add_member

FOLDER = "faces"
_DIGITS = 16


class Bundles:
    """Writes one tar file at a time into `out`/faces."""

    def __init__(self, out: Path) -> None:
        self._out, self._unnamed = out, out / FOLDER / ".unnamed.tar"
        self._stack, self._digest = ExitStack(), hashlib.sha256()
        self._tar: tarfile.TarFile | None = None
        self._members: list[tuple[str, int, int]] = []
        self._written: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        """Bytes in the unfinished file."""
        return self._tar.offset if self._tar else 0

    def add(self, name: str, content: bytes) -> None:
        if self._tar is None:
            partial = self._stack.enter_context(atomically(self._unnamed))
            self._tar = self._stack.enter_context(tarfile.TarFile(partial, "w"))
        self._members.append((name, *add_member(self._tar, name, io.BytesIO(content))))
        self._digest.update(name.encode() + content)

    def finish_file(self) -> list[str]:
        """Close the file, and return the locator of each track in it, relative to `out`."""
        if self._tar is None:
            return []
        self._stack.close()
        file = f"{FOLDER}/{self._digest.hexdigest()[:_DIGITS]}.tar"
        self._written.add(self._unnamed.replace(self._out / file))
        locators = [str(ByteRange(file, *member)) for member in self._members]
        self._tar, self._members, self._digest = None, [], hashlib.sha256()
        return locators

    def remove_unused_files(self) -> None:
        """Delete the files of earlier runs. Call it once the new manifest is in place."""
        folder = self._out / FOLDER
        for path in {*folder.glob("[0-9a-f]" * _DIGITS + ".tar"), self._unnamed} - self._written:
            path.unlink(missing_ok=True)
        remove_abandoned(folder)
