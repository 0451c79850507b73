"""Where a loader is in its run, and the rules by which it moves."""

from __future__ import annotations

from dataclasses import replace

from avsync.loading.sampler import Sampler
from avsync.loading.state import Position


class Cursor:
    """Holds a loader's position, and moves it."""

    def __init__(self, sampler: Sampler, *, evaluate: bool) -> None:
        self.sampler, self.position, self._evaluate = sampler, Position(), evaluate
        self.moves = 0  # an iteration ends when anything else moves the position
        self.just_restored = False  # and no pass has begun since
        self.epoch_was_set = False  # if so, the next pass does not leave a finished epoch
        self._limit: int | None = None  # the batches at which the next pass ends its epoch

    @property
    def usual_length(self) -> int:
        """The batches of an epoch that keeps one batching from its start to its end."""
        return self.sampler.count(Position(self.position.epoch))

    @property
    def upcoming(self) -> Position:
        """The position of the next batch, which is in the next epoch if this one is finished."""
        finished = 0 < self.position.batches >= self.sampler.count(self.position)
        return Position(self.position.epoch + 1) if finished else self.position

    @property
    def next_pass(self) -> Position:
        """The position at which the next pass begins.

        Training goes on where it stopped. An evaluation starts over, unless it was just restored.
        """
        position = self.position if self.epoch_was_set else self.upcoming
        return Position(position.epoch) if self._evaluate and not self.just_restored else position

    def begin_pass(self) -> int | None:
        """Move to the start of the next pass. Return the limit on its epoch's batches, if any."""
        self.position, limit, self._limit = self.next_pass, self._limit, None
        self.epoch_was_set = self.just_restored = False
        self.moves += 1
        return limit

    def count_batch(self) -> None:
        self.position = replace(self.position, batches=self.position.batches + 1)

    def end_epoch(self) -> None:
        self.position = Position(self.position.epoch + 1)

    def set_epoch(self, epoch: int, limit: int | None = None) -> None:
        """Go to the start of `epoch` unless in it already. It is to end after `limit` batches."""
        self._limit = limit
        if epoch != self.position.epoch:
            self.position, self.just_restored = Position(epoch), False
            self.moves += 1
        self.epoch_was_set = True

    def restore(self, position: Position) -> None:
        self.position, self.just_restored, self.epoch_was_set = position, True, False
        self.moves += 1

    def change_sampler(self, sampler: Sampler) -> None:
        """Use another sampler: from the same place if elastic, or else from the epoch's start."""
        position, batching = self.upcoming, self.sampler.batching
        self.sampler = sampler
        self.position = (
            sampler.continued(position, batching) if batching.elastic else Position(position.epoch)
        )
        self.moves += 1

    def skip_to(self, batches: int) -> None:
        """Make the next pass begin after this many batches of the present epoch."""
        position = self.next_pass
        self.restore(replace(position, batches=max(batches, position.batches_in_history)))
        self.epoch_was_set = True
