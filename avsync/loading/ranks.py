"""Which rank this is, and how ranks come to the same answers.

They talk through torch.distributed's key-value store and not through collectives. So a slow
survey cannot run into a collective's timeout, and a rank that takes no part hangs nobody.
"""

from __future__ import annotations

import hashlib
import io
import json
import sys
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import tee
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray

from avsync.clips.opened import OpenedRecord
from avsync.clips.survey import survey
from avsync.errors import ReadTimeoutError, RecordError, SpecError, StateError, UnreadableFileError
from avsync.fields import checked, whole
from avsync.loading.state import differences
from avsync.record import Record
from avsync.spec import ClipSpec

T = TypeVar("T")

_MAY_PASS = (ReadTimeoutError, UnreadableFileError)
_LARGEST_SHARE = 128  # files
_SECONDS_FOR_A_SHARE = 30.0  # after this, another rank's share is surveyed here as well
_SECONDS_BETWEEN_REPORTS = 10.0

_uses: Counter[str] = Counter()


def distributed_world() -> tuple[int, int] | None:
    """torch.distributed's (rank, world size), once it is initialised."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world := distributed_world():
        world_size = world[1] if world_size is None else world_size
        rank = world[0] if rank is None and world_size > 1 else rank
    world_size = checked("world_size", 1 if world_size is None else world_size, whole(1))
    if rank is None and world_size > 1:
        raise SpecError(f"world_size={world_size} needs a `rank`.")
    if checked("rank", rank or 0, whole(0)) >= world_size:
        raise SpecError(f"rank={rank} is not below world_size={world_size}.")
    return int(rank or 0), world_size


def _store_for(subject: object) -> Any:
    """The n-th time that a rank asks about a subject, it gets the same keys as every other."""
    from torch.distributed.distributed_c10d import PrefixStore, _get_default_store

    name = hashlib.sha256(repr(subject).encode()).hexdigest()[:16]
    _uses[name] += 1
    return PrefixStore(f"avsync/{name}/{_uses[name]}", _get_default_store())


def check_agreement(run: Mapping[str, Any]) -> None:
    """Raise if the first rank to get here with these settings has other records or buckets."""
    compared = {name: run[name] for name in ("manifest", "buckets", "lengths") if name in run}
    settings = {name: run[name] for name in run if name not in (*compared, "seed")}
    own = compared | {"seed": run["seed"], "rank": dist.get_rank()}
    first = own
    with suppress(dist.DistError):  # the rank that hosts the store may have finished
        first = json.loads(_store_for(settings).compare_set("run", "", json.dumps(own)))
    ranks = f"Ranks {first['rank']} and {own['rank']}"
    if changes := differences({name: first[name] for name in compared}, compared):
        raise StateError(
            f"{ranks} do not have the same data, and would take different batches: "
            f"{'; '.join(changes)}. Give every rank the same manifest and files. If each rank "
            "is to have its own, pass world_size=1."
        )
    if first["seed"] != own["seed"]:
        warnings.warn(
            f"{ranks} have different seeds, so an epoch repeats some records and misses others. "
            "Give every rank's dataset the same seed.",
            stacklevel=2,
        )


def shared_survey(
    count: int, work: Callable[[slice], NDArray[Any]], subject: Callable[[], object]
) -> NDArray[Any]:
    """The rows that `work` gives for `count` files, at least one, the same on every rank.

    Ranks take shares as they come. The first answer for a share is the one that all of them use.

    Args:
        subject: Gives a value that tells this survey from any other.
    """
    rank, world_size = distributed_world() or (0, 1)
    size = min(_LARGEST_SHARE, -(-count // (4 * world_size))) if world_size > 1 else _LARGEST_SHARE
    shares = [slice(first, first + size) for first in range(0, count, size)]
    report = _progress(count) if rank == 0 else lambda done: None
    if world_size == 1:
        rows = []
        for share in shares:
            report(share.start)
            rows.append(work(share))
        return np.concatenate(rows)

    store = _store_for((subject(), count, size))

    def publish(number: int) -> None:
        np.save(content := io.BytesIO(), work(shares[number]))
        store.compare_set(str(number), "", zlib.compress(content.getvalue()))

    while (number := store.add("taken", 1) - 1) < len(shares):
        report(shares[number].start)
        publish(number)
    give_up = time.monotonic() + _SECONDS_FOR_A_SHARE
    for number in range(len(shares)):
        while not store.check([str(number)]):
            if time.monotonic() > give_up:
                publish(number)
            time.sleep(0.01)
    stored = (zlib.decompress(store.get(str(number))) for number in range(len(shares)))
    return np.concatenate([np.load(io.BytesIO(content)) for content in stored])


def _progress(total: int) -> Callable[[int], None]:
    """Plain lines, since the output of a training job is usually a log file."""
    reported = time.monotonic()

    def report(done: int) -> None:
        nonlocal reported
        if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            print(f"avsync: surveyed {done:,} of {total:,} files", file=sys.stderr, flush=True)

    return report


def survey_with_retry(
    records: Iterable[tuple[Record, ClipSpec]],
    work: Callable[[OpenedRecord], T],
    timeout: float | None,
) -> Iterator[T | RecordError]:
    """`survey`, with a second try after a read fault, since the answer shapes the whole run."""
    records, again = tee(records)
    for record, found in zip(again, survey(records, work, timeout), strict=True):
        if isinstance(found, _MAY_PASS):
            (found,) = survey([record], work, timeout)
        yield found
