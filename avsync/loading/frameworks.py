"""Stand-ins for the parts of a torch DataLoader that training frameworks reach for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from avsync.loading.cursor import Cursor
from avsync.loading.state import Position


class EpochSetter:
    """`loader.sampler`, on which Lightning calls `set_epoch` before each epoch.

    Without `max_steps`, Lightning does not load the loader's state from a checkpoint made at an
    epoch's end, so this call is all that tells the loader where it is. With `max_steps` it loads
    the state, which then knows better than Lightning's own count of epochs:

    - An epoch that `max_steps` interrupted is counted as done, and finished under the next number.
    - After a finished epoch, the first one to follow may end after one batch, or none.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._ahead = 0  # epochs by which Lightning's count is ahead of the loader's
        self._calls_to_distrust = 0

    def set_epoch(self, epoch: int) -> None:
        cursor = self._cursor
        if cursor.just_restored and not cursor.epoch_was_set and epoch > cursor.position.epoch:
            finished = cursor.upcoming != cursor.position
            self._calls_to_distrust = 2 if finished else 1
        if self._calls_to_distrust:
            self._calls_to_distrust -= 1
            self._ahead = epoch - cursor.upcoming.epoch
        cursor.set_epoch(max(0, epoch - self._ahead))


class BatchNumbers:
    """`loader.batch_sampler`, for Accelerate's `skip_first_batches`, which the Trainer also uses.

    That builds a DataLoader from a loader's `batch_sampler` and `collate_fn`, and drops the
    sampler's first items. Each item here is an empty list of indices, so that DataLoader reads
    nothing, and `take`, its `collate_fn`, gets the batch from the real loader.
    """

    def __init__(self, loader: Iterable[Any], cursor: Cursor) -> None:
        self._loader, self._cursor = loader, cursor
        self._number = 0
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._cursor.sampler.count(self._cursor.next_pass)

    def __iter__(self) -> Iterator[list[int]]:
        try:
            for number in range(len(self)):
                self._number = number
                yield []
            if self._batches is None:  # every batch was skipped
                self._cursor.restore(Position(self._cursor.next_pass.epoch + 1))
        finally:
            self._batches = None

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def take(self, no_samples: list[Any]) -> Any:
        if self._batches is None:
            self._cursor.skip_to(self._number)
            self._batches = iter(self._loader)
        return next(self._batches)
