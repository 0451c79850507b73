"""Find the face models, or fetch them once from the wheel that ships them."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from avsync.errors import MissingDependencyError

NEAR_DETECTOR = "face_detection_short_range.tflite"
FAR_DETECTOR = "face_detection_full_range_sparse.tflite"  # optional: it finds smaller faces
LANDMARKS = "face_landmark.tflite"
SHA256 = {
    NEAR_DETECTOR: "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
    FAR_DETECTOR: "2c3728e6da56f21e21a320433396fb06d40d9088f2247c05e5635a688d45dfe1",
    LANDMARKS: "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
}

# Later wheels omit the models, and this one pins numpy<2, so it is unpacked but never installed.
# The models are the same on every platform, so one wheel is named whatever runs here.
_WHEEL = "mediapipe==0.10.21 --no-deps --only-binary=:all: --python-version=3.12"
_DOWNLOAD = f"download {_WHEEL} --implementation=cp --abi=cp312 --platform=manylinux_2_28_x86_64"
_UNPACK_WITH_UV = f"pip install {_WHEEL} --python-platform=x86_64-manylinux_2_28"
_DOWNLOAD_SECONDS = 600
_FETCHING = (
    "Fetching the face models, once: the mediapipe 0.10.21 wheel (36 MB) from your package index, "
    "which is PyPI unless pip or uv is set to another. They are kept in %s."
)
_REMEDY = (
    f"On a machine that reaches a package index, run `python -m pip {_DOWNLOAD}`, unzip "
    f"{', '.join(SHA256)} from the wheel into one folder, and name that folder with "
    "--lipsync-models or AVSYNC_MODELS."
)


def find_models(folder: str | None = None) -> Path:
    """Return the face models' folder: `folder`, AVSYNC_MODELS, or a cache that is filled once."""
    if named := folder or os.environ.get("AVSYNC_MODELS"):
        path = Path(named).expanduser()
        for name in SHA256:
            if name == FAR_DETECTOR and not (path / name).exists():
                continue
            if problem := _problem(path, name):
                raise MissingDependencyError(f"{problem}. {_REMEDY}", str(path))
        return path
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "avsync" / "models"
    if any(_problem(cache, name) for name in SHA256):
        logging.getLogger("avsync").warning(_FETCHING, cache)
        try:
            _fill_cache(cache)
        except OSError as error:
            raise MissingDependencyError(
                f"the face models cannot be cached here ({error}). Set XDG_CACHE_HOME to a "
                f"writable folder, or fetch them yourself. {_REMEDY}",
                str(cache),
            ) from error
    return cache


def _problem(folder: Path, name: str) -> str | None:
    try:
        digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    except OSError as error:
        return f"the face model {name} cannot be read ({error.strerror})"
    if digest != SHA256[name]:
        return f"the face model {name} has SHA-256 {digest}, not {SHA256[name]}"
    return None


def _fill_cache(cache: Path) -> None:
    """Download the models. Racing processes rename the same bytes into place, without a lock."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=cache) as name:
        staging = Path(name)
        _download(staging)
        for wheel in staging.glob("*.whl"):
            _unpack(wheel, staging)
        for unpacked in staging.glob("mediapipe/modules/*/*.tflite"):
            shutil.copyfile(unpacked, staging / unpacked.name)
        for model in SHA256:
            if problem := _problem(staging, model):
                raise MissingDependencyError(
                    f"the package index served an unexpected mediapipe wheel: {problem}. {_REMEDY}"
                )
        for model in SHA256:
            if _problem(cache, model):  # Windows cannot replace a file that a faster process uses
                (staging / model).replace(cache / model)


def _download(folder: Path) -> None:
    """Put the wheel into `folder`, or with uv its files. Each tool knows the user's own index."""
    pip = [sys.executable, "-m", "pip", *_DOWNLOAD.split(), "--dest", str(folder)]
    commands = {"pip": [*pip, "--no-input", "--disable-pip-version-check", "--retries=2"]}
    # An environment made by uv has no pip. `uv run` says in UV where uv is.
    if uv := shutil.which(os.environ.get("UV") or "uv"):
        places = ["--python", sys.executable, "--target", str(folder)]
        commands["uv"] = [uv, *_UNPACK_WITH_UV.split(), *places]
    failures = []
    for tool, command in commands.items():
        if (cause := _failure_of([*command, "--quiet"])) is None:
            return
        failures.append(f"{tool}: {cause}")
    raise MissingDependencyError(
        f"the face models could not be downloaded ({'; '.join(failures)}). {_REMEDY}"
    )


def _failure_of(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_DOWNLOAD_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"no answer within {_DOWNLOAD_SECONDS} s"
    if not done.returncode:
        return None
    return (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1].strip()


def _unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if (name := member.rpartition("/")[2]) in SHA256:
                    (folder / name).write_bytes(archive.read(member))
    except zipfile.BadZipFile as error:
        raise MissingDependencyError(
            f"the downloaded {wheel.name} is damaged ({error}). {_REMEDY}"
        ) from error
