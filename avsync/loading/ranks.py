"""Which rank this is, and how ranks come to the same answers.

They talk through torch.distributed's key-value store and not through collectives. So a slow
survey cannot run into a collective's timeout, and a rank that takes no part hangs nobody.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import tee
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray

from avsync.clips.opened import OpenedRecord
from avsync.clips.survey import survey
from avsync.errors import ReadTimeoutError, RecordError, SpecError, StateError, UnreadableFileError
from avsync.fields import checked, whole
from avsync.loading.state import RECORD_DIGESTS, differences
from avsync.record import Record
from avsync.spec import ClipSpec

T = TypeVar("T")

_MAY_PASS = (ReadTimeoutError, UnreadableFileError)
_LARGEST_SHARE = 128  # files
_SECONDS_FOR_A_SHARE = 30.0  # after this, another rank's share is surveyed here as well
_SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_FOR_A_SEED = 300.0
_SECONDS_FOR_PROCESS_0 = 15.0
_POLL_SECONDS = 0.01

# For each process group: the number of this attempt at the run, and the uses of each subject.
_attempts: WeakKeyDictionary[Any, tuple[int, Counter[str]]] = WeakKeyDictionary()


def distributed_world() -> tuple[int, int] | None:
    """Return torch.distributed's (rank, world size), or None if it is not initialised."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Return the checked (rank, world size). What is None comes from torch.distributed."""
    if world := distributed_world():
        world_size = world[1] if world_size is None else world_size
        rank = world[0] if rank is None and world_size > 1 else rank
    world_size = checked("world_size", 1 if world_size is None else world_size, whole(1))
    if rank is None and world_size > 1:
        raise SpecError(f"world_size={world_size} needs a `rank`.")
    if checked("rank", rank or 0, whole(0)) >= world_size:
        raise SpecError(f"rank={rank} is not below world_size={world_size}.")
    return int(rank or 0), world_size


def check_agreement(run: Mapping[str, Any]) -> None:
    """Raise if the first rank to get here with these settings has other records or buckets."""
    compared = {name: run[name] for name in RECORD_DIGESTS if name in run}
    settings = {name: run[name] for name in run if name not in (*compared, "seed")}
    first = own = compared | {"rank": dist.get_rank()}
    with suppress(dist.DistError):  # the rank that hosts the store may have finished
        store = _store(_prefix_for(settings))
        first = json.loads(store.compare_set("run", "", json.dumps(own)))
    if changes := differences({name: first[name] for name in compared}, compared):
        raise StateError(
            f"Ranks {first['rank']} and {own['rank']} do not have the same data, and would take "
            f"different batches: {'; '.join(changes)}. Give every rank the same manifest and "
            "files. If each rank is to have its own, pass world_size=1."
        )


class SharedSeed:
    """The seed of rank 0's loader, for the loaders that divide an epoch with it.

    Rank 0 publishes its seed at once. The others wait for it only when they need it.

    Args:
        rank: The loader's, which need not be the process's.
    """

    def __init__(self, run: Mapping[str, Any], rank: int) -> None:
        self._own, self._rank = int(run["seed"]), rank
        self._prefix = _prefix_for(("seed", run["manifest"], run["world_size"]))
        if dist.get_rank() == 0 and (taken := self._offer()) != self._own:
            raise StateError(
                f"Rank 0 made this loader so late that the others went on with seed {taken}, and "
                f"its own is {self._own}. Give every rank's dataset the same seed."
            )

    def get(self) -> int:
        """Return the seed. If process 0 has no such loader, the loaders' own rank 0 decides."""
        if not distributed_world():
            return self._own
        seconds = _SECONDS_FOR_A_SEED if self._rank else _SECONDS_FOR_PROCESS_0
        with suppress(dist.DistError):
            store, give_up = _store(self._prefix), time.monotonic() + seconds
            while not store.check(["seed"]) and time.monotonic() < give_up:
                time.sleep(_POLL_SECONDS)
        return self._offer()

    def _offer(self) -> int:
        """Return the first seed that any rank has offered."""
        with suppress(dist.DistError):  # the rank that hosts the store may have finished
            return int(_store(self._prefix).compare_set("seed", "", str(self._own)))
        return self._own


def shared_survey(
    count: int, work: Callable[[slice], NDArray[Any]], subject: Callable[[], object]
) -> NDArray[Any]:
    """Return the rows that `work` gives for `count` files, the same on every rank.

    Ranks take shares as they come. The first answer for a share is the one that all of them use.

    Args:
        count: At least one.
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

    store = _store(_prefix_for((subject(), count, size)))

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
            time.sleep(_POLL_SECONDS)
    stored = (zlib.decompress(store.get(str(number))) for number in range(len(shares)))
    return np.concatenate([np.load(io.BytesIO(content)) for content in stored])


def _progress(total: int) -> Callable[[int], None]:
    """Return a function that prints progress in plain lines, as suits a training job's log file."""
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
    """Yield what `survey` does, with a second try after a read fault, as the run depends on it."""
    records, again = tee(records)
    for record, found in zip(again, survey(records, work, timeout), strict=True):
        if isinstance(found, _MAY_PASS):
            (found,) = survey([record], work, timeout)
        yield found


def _store(prefix: str) -> Any:
    from torch.distributed.distributed_c10d import PrefixStore, _get_default_store

    return PrefixStore(f"avsync/{dist.get_world_size()}/{prefix}", _get_default_store())


def _prefix_for(subject: object) -> str:
    """Return a prefix for keys. Every rank gets the same one the n-th time it names a subject."""
    if dist.group.WORLD not in _attempts:
        _attempts[dist.group.WORLD] = _join_attempt(), Counter()
    attempt, uses = _attempts[dist.group.WORLD]
    name = hashlib.sha256(repr(subject).encode()).hexdigest()[:16]
    uses[name] += 1
    return f"{attempt}/{name}/{uses[name]}"


def _join_attempt() -> int:
    """Return a number that the ranks of this start of the run share, and no earlier start had.

    torchrun's store outlives a restart, and its count of restarts can differ from node to node. So
    a rank moves the number on if it, or its node with another count, has been there before.
    """
    store, node = _store("attempts"), os.environ.get("GROUP_RANK", "0")
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    while True:
        attempt = int(store.compare_set("latest", "", "0"))
        is_new_here = store.add(f"{attempt}/rank {dist.get_rank()}", 1) == 1
        counted = store.compare_set(f"{attempt}/node {node}", "", restarts).decode()
        if is_new_here and counted == restarts:
            return attempt
        store.compare_set("latest", str(attempt), str(attempt + 1))
