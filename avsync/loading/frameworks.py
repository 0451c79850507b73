"""What Lightning, the Hugging Face Trainer and Accelerate need from a loader.

They look for the parts of a torch DataLoader, for which there are stand-ins here. Neither trainer
tells a loader about every resume, or gives it a handle to ask with. So the loader finds the trainer
among its callers, and a run is checked without a callback that the user could forget.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from avsync.errors import StateError
from avsync.loading import state
from avsync.loading.cursor import Cursor
from avsync.loading.state import Position

_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_HUGGING_FACE = ("transformers.trainer",)
_ENTRY = "avsync.ClipLoader"  # in the trainer_state.json of the Hugging Face Trainer


class EpochSetter:
    """`loader.sampler`, on which Lightning calls `set_epoch` before each epoch.

    Without `max_steps`, Lightning does not load the loader's state from a checkpoint made at an
    epoch's end, so this call is all that tells the loader where it is. With `max_steps` it loads
    the state, which then knows better than Lightning's own count of epochs:

    - An epoch that `max_steps` interrupted is counted as done, and finished under the next number.
    - After a finished epoch, the first one to follow may end after one batch, or none.
    """

    def __init__(self, loader: Any, cursor: Cursor) -> None:
        self._loader, self._cursor = loader, cursor
        self._ahead = 0  # epochs by which Lightning's count is ahead of the loader's
        self._calls_to_distrust = 0

    def set_epoch(self, epoch: int) -> None:
        cursor, trainer = self._cursor, _calling_trainer(_LIGHTNING)
        fit_loop = trainer.fit_loop if trainer is not None and trainer.training else None
        limit = None  # from `limit_train_batches`
        if fit_loop:
            self._check_unloaded_state(fit_loop)
            limit = fit_loop.max_batches if fit_loop.max_batches < cursor.usual_length else None
        upcoming, restored = cursor.upcoming, cursor.just_restored and not cursor.epoch_was_set
        if limit and upcoming.batches >= limit:
            upcoming = Position(upcoming.epoch + 1)
        if restored and epoch > cursor.position.epoch:
            self._calls_to_distrust = 1 if upcoming == cursor.position else 2
        if self._calls_to_distrust:
            self._calls_to_distrust -= 1
            self._ahead = epoch - upcoming.epoch
        cursor.set_epoch(max(0, epoch - self._ahead), limit)
        if fit_loop and restored and cursor.position.history and not limit:
            self._fit_the_rest_in(fit_loop)

    def _check_unloaded_state(self, fit_loop: Any) -> None:
        """Raise if Lightning has left the checkpoint's state aside, and it is of other data."""
        states = getattr(fit_loop, "_combined_loader_states_to_load", None)
        if states and getattr(fit_loop, "is_resuming", True) and self._loader.strict_resume:
            loaders = fit_loop._combined_loader.flattened  # noqa: SLF001
            stateful = [loader for loader in loaders if hasattr(loader, "load_state_dict")]
            for loader, saved in zip(stateful, states, strict=False):
                if loader is self._loader:
                    state.check_same_data(saved, loader.state_dict()["run"])

    def _fit_the_rest_in(self, fit_loop: Any) -> None:
        """Set Lightning's count of batches so that its epoch ends where an elastic one now does."""
        position, progress = self._cursor.position, fit_loop.epoch_loop.batch_progress.current
        left = self._cursor.sampler.count(position) - position.batches
        shift = max(0, fit_loop.max_batches - left) - progress.ready
        for stage in ("ready", "started", "processed", "completed"):
            setattr(progress, stage, getattr(progress, stage) + shift)


def reported_length(cursor: Cursor) -> int:
    """Return the epoch's batches. Lightning keeps one answer for all, so it gets the usual one."""
    if cursor.position.history and _calling_trainer(_LIGHTNING) is not None:
        return cursor.usual_length
    return cursor.sampler.count(cursor.upcoming)


def keep_run_in_trainer_checkpoints(loader: Any, cursor: Cursor) -> None:
    """Under the Hugging Face Trainer, save the loader's run, and raise if it resumes another.

    That Trainer works out the position from its step count, which holds only for the same run.
    """
    trainer = _calling_trainer(_HUGGING_FACE)
    if trainer is None or trainer.callback_handler.train_dataloader is not loader:
        return
    entries = trainer.state.stateful_callbacks
    if _ENTRY in entries and not trainer.args.ignore_data_skip:
        remedy = "With ignore_data_skip=True, the Trainer starts the epoch afresh under any loader."
        try:
            saved, run = entries[_ENTRY]["attributes"], cursor.sampler.run
            _, batching = state.restore(saved, run, strict=loader.strict_resume)
        except StateError as error:
            raise StateError(f"{error} {remedy}") from None
        if not cursor.sampler.has_the_steps_of(batching):
            raise StateError(
                "The Trainer finds its place by its step count, so even an elastic run has to keep "
                f"batch_size * world_size, and with buckets both of them. {remedy}"
            )
    entries[_ENTRY] = {"args": {}, "attributes": state.save(cursor.position, cursor.sampler.run)}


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


def _calling_trainer(modules: tuple[str, ...]) -> Any:
    """Return the trainer from one of these modules that is among the callers, or None."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
    return None
