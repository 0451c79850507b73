"""Tell each worker of its tasks long before it loads them, so that it can fetch their bytes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import cycle, islice, tee
from typing import NamedTuple

from avsync.loading.fetcher import WorkerTask


class Briefing(NamedTuple):
    """A task for a worker, and news of the tasks that it has not heard of yet.

    Attributes:
        announced: In their order. The first briefing of a run includes its own task.
        is_first: Whether the worker is to forget what it was told in an earlier run.
    """

    task: WorkerTask
    announced: tuple[WorkerTask, ...] = ()
    is_first: bool = False


def briefings(tasks: Iterable[WorkerTask], workers: int, clips_ahead: int) -> Iterator[Briefing]:
    """Yield a briefing for each task, for workers that take the tasks in turn.

    Args:
        clips_ahead: A worker knows at least this many clips beyond its task. With 0, it knows none.
    """
    if not clips_ahead:
        yield from map(Briefing, tasks)
        return
    shares = (islice(copy, n, None, workers) for n, copy in enumerate(tee(tasks, workers)))
    for share in cycle([_for_one_worker(share, clips_ahead) for share in shares]):
        if (briefing := next(share, None)) is None:
            return
        yield briefing


def _for_one_worker(tasks: Iterator[WorkerTask], clips_ahead: int) -> Iterator[Briefing]:
    known = deque(islice(tasks, 1))
    announced, is_first = list(known), True
    clips = sum(map(_clips, known))
    while known:
        clips -= _clips(task := known.popleft())
        while clips < clips_ahead and (later := next(tasks, None)):
            known.append(later)
            announced.append(later)
            clips += _clips(later)
        yield Briefing(task, tuple(announced), is_first)
        announced, is_first = [], False


def _clips(task: WorkerTask) -> int:
    return sum(map(len, task))
