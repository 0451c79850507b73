"""The sample source behind `InterleavedDataset`: choose a row's task, and load its cells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from avsync.clips.opened import NO_DEADLINE, OpenedRecord, ReadOptions
from avsync.clips.randomness import Randomness
from avsync.errors import InvalidRecordError, LimitError, SpecError
from avsync.fields import checked
from avsync.interleaved.media import RowMedia, ViT
from avsync.interleaved.samples import Element, InterleavedBatch, InterleavedSample
from avsync.interleaved.stored import CHANNELS_FIRST, Latents, read_features
from avsync.interleaved.tasks import Cell, Counts, Task
from avsync.loading.buckets import Bucket, Buckets, TokenBudget, bucket_spec, fixed_shape
from avsync.loading.source import Draw, SampleSource
from avsync.manifests import as_mixture
from avsync.manifests.cells import text as as_text
from avsync.record import Record, Source
from avsync.tensors.batch import BatchMemory

_PICTURE_COLUMN = re.compile(r"(video|image|vit)(_(bytes|path|url|latents|features))?")


@dataclass(frozen=True)
class _RowBucket(Bucket):
    """Rows whose tasks give the same numbers of elements, so that one batch size suits them."""

    capacity: frozenset[Counts] = frozenset()


class _Slot(NamedTuple):
    """One cell of a sample, before it is loaded. `value` is its text or its source."""

    place: int
    cell: Cell
    value: Any
    is_main: bool
    is_target: bool
    randomness: Randomness


def _is_text(cells: Sequence[Cell]) -> bool:
    return all(cell.kind == "text" for cell in cells)


def _fitting(tasks: Mapping[str, Task], filled: set[str]) -> dict[str, tuple[Cell, ...]]:
    return {name: cells for name, task in tasks.items() if (cells := task.cells(filled))}


@dataclass(kw_only=True, eq=False)
class RowSource(SampleSource[InterleavedSample, InterleavedBatch]):
    tasks: dict[str, Task]
    tokenizer: Any
    max_text_tokens: int
    latents: Latents | None
    vit: ViT | None
    max_feature_tokens: int | None

    def __post_init__(self) -> None:
        """Find the tasks that each row can serve. Rows that fill the same cells share them."""
        super().__post_init__()
        parts = as_mixture(self.manifest).parts
        fallbacks = {name: task.with_fallback() for name, task in self.tasks.items()}
        existing = {column for part in parts for column in part.columns}
        usual = existing & self._readable_columns(self.tasks.values())
        readable = usual | (existing & self._readable_columns(fallbacks.values()))
        pictures = existing & {part.selection.contents.chosen.get("video") for part in parts}
        pictures |= set(filter(_PICTURE_COLUMN.fullmatch, existing))
        # The order decides that of the buckets, and saved states depend on it.
        columns = sorted(usual) + sorted((readable | pictures) - usual)
        filled = np.zeros((len(self.manifest), max(1, len(columns))), bool)
        for n, column in enumerate(columns):
            filled[:, n] = np.concatenate([part.selection.filled(column) for part in parts])
        patterns, pattern_of = np.unique(filled, axis=0, return_inverse=True)
        self._pattern_of = pattern_of.ravel()
        self._cells_of_pattern: list[dict[str, tuple[Cell, ...]]] = []
        for n, pattern in enumerate(patterns):
            present = {column for column, has in zip(columns, pattern, strict=False) if has}
            fitting = _fitting(self.tasks, present & readable) or {
                name: cells
                for name, cells in _fitting(fallbacks, present & readable).items()
                if not (_is_text(cells) and present & pictures)  # that would drop the picture
            }
            if not fitting:
                rows = np.flatnonzero(self._pattern_of == n)
                raise SpecError(
                    f"{len(rows):,} rows, such as {self.name(int(rows[0]))}, fit none of the tasks "
                    f"{list(self.tasks)}: of their columns they fill only {sorted(present)}. "
                    "Add a task, or filter the manifest. Latents count only with latent_stride, "
                    "and ViT features with max_feature_tokens."
                )
            self._cells_of_pattern.append(fitting)

    def _readable_columns(self, tasks: Iterable[Task]) -> set[str]:
        switched_off = {"latents": not self.latents, "features": not self.max_feature_tokens}
        cells = (cell for task in tasks for choices in task.choices() for cell in choices)
        return {cell.column for cell in cells if not switched_off.get(cell.holds)}

    def _cells_by_task(self, index: int) -> dict[str, tuple[Cell, ...]]:
        """Return the tasks that a row can serve, and the cells that each takes from it."""
        return self._cells_of_pattern[int(self._pattern_of[index])]

    def _counts(self, cells: Sequence[Cell]) -> Counts:
        return Counts.of(cells, with_vit=self.vit is not None)

    def identity(self) -> dict[str, Any]:
        always = {
            "tasks": {name: task.identity() for name, task in self.tasks.items()},
            "latent_stride": self.latents and self.latents.stride,
            "max_text_tokens": self.tokenizer is not None and self.max_text_tokens,
        }
        # These are left out when off, so that states saved before they existed resume.
        layout = self.latents and self.latents.layout
        when_set = {
            "latent_layout": layout != CHANNELS_FIRST and layout,
            "vit": self.vit and asdict(self.vit),
            "max_feature_tokens": self.max_feature_tokens,
        }
        return super().identity() | always | {k: value for k, value in when_set.items() if value}

    def collate(
        self, samples: Sequence[InterleavedSample], memory: BatchMemory
    ) -> InterleavedBatch:
        return InterleavedBatch(tuple(samples))

    def _sorted_into(self, kinds: Sequence[Bucket]) -> Buckets:
        """Return the buckets of the main pictures, divided by the elements that rows can give."""
        shapes = super()._sorted_into(kinds)
        needs = [frozenset(map(self._counts, own.values())) for own in self._cells_of_pattern]
        capacities = list(dict.fromkeys(needs))
        capacity_of = np.array([capacities.index(need) for need in needs])[self._pattern_of]
        # Only those that occur, so that a budget is never refused for a bucket without rows.
        combined = shapes.of_record.astype(np.int64) * len(capacities) + capacity_of
        used, of_record = np.unique(combined, return_inverse=True)
        groups = [
            [(shape, capacity) for shape in shapes.groups[group]]
            for group, capacity in (divmod(n, len(capacities)) for n in used.tolist())
        ]
        numbers = {pair: n for n, pair in enumerate(sorted(set(chain(*groups))))}
        divided = [_RowBucket(**vars(kinds[s]), capacity=capacities[c]) for s, c in numbers]
        return Buckets(divided, [tuple(numbers[pair] for pair in own) for own in groups], of_record)

    def tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        assert isinstance(bucket, _RowBucket)
        frames, height, width = fixed_shape(bucket_spec(self.spec, bucket))
        text = 0 if self.tokenizer is None else self.max_text_tokens
        each = Counts(
            text=text,
            image=budget.count(1, height, width),
            video=budget.count(frames, height, width),
            features=self.max_feature_tokens or 0,
            vit_image=self.vit.tokens(1) if self.vit else 0,
            vit_video=self.vit.tokens(frames) if self.vit else 0,
        )
        return max(int(np.dot(counts, each)) for counts in bucket.capacity)

    def read(
        self, index: int, bucket: Bucket, draws: Sequence[Draw], options: ReadOptions
    ) -> list[InterleavedSample]:
        with OpenedRecord(self.manifest[index], bucket_spec(self.spec, bucket), options) as opened:
            return opened.run(lambda _: [self._sample(opened, index, bucket, one) for one in draws])

    def expect(self, index: int, bucket: Bucket, draws: Sequence[Draw]) -> None:
        spec = bucket_spec(self.spec, bucket)
        with OpenedRecord(self.manifest[index], spec, NO_DEADLINE) as opened:
            for draw in draws:
                opened.run(partial(self._expect, index=index, bucket=bucket, draw=draw))

    def _draw_task(self, index: int, bucket: Bucket, randomness: Randomness) -> str:
        counts = {name: self._counts(cells) for name, cells in self._cells_by_task(index).items()}
        names = list(counts)
        if isinstance(bucket, _RowBucket):  # a replacement may come from another bucket
            names = [n for n in names if any(map(counts[n].fit_in, bucket.capacity))]
        if not names:
            raise LimitError(
                "it has more elements than the row that it would replace. Fix that row.",
                self.name(index),
            )
        weights = np.array([self.tasks[name].weight for name in names])
        return str(randomness.for_("task").choice(names, p=weights / weights.sum()))

    def _slots(
        self, record: Record, index: int, bucket: Bucket, randomness: Randomness
    ) -> tuple[str, list[_Slot]]:
        """Draw a task, and return its name and its cells in the order in which they are loaded."""
        name = self._draw_task(index, bucket, randomness)
        task, cells = self.tasks[name], self._cells_by_task(index)[name]
        targets = task.draw_targets(cells, randomness)
        part, indices = as_mixture(self.manifest).part_of(index)
        contents, row = part.selection.contents, int(part.selection.rows[index - indices.start])
        main, slots = contents.main_column(row), []
        for place, cell in enumerate(cells[: targets[-1] + 1]):
            is_main = cell.column == main
            if cell.kind == "text":
                value = contents.cell(cell.column, row)
            elif (value := record.video if is_main else contents.source(cell.column, row)) is None:
                raise InvalidRecordError(f"its {cell.column!r} is empty. Fill it in.", record.name)
            own = randomness if task.aligned else randomness.at(place)  # one crop and one flip
            slots.append(_Slot(place, cell, value, is_main, place in targets, own))
        # The main video comes first, since its segment decides where aligned ones start.
        return name, sorted(slots, key=lambda slot: not slot.is_main)

    def _expect(self, opened: OpenedRecord, index: int, bucket: Bucket, draw: Draw) -> None:
        name, slots = self._slots(opened.record, index, bucket, draw.randomness)
        media = RowMedia(opened, self.tasks[name], draw.start)
        for slot in (slot for slot in slots if slot.cell.kind != "text"):
            if slot.cell.holds == "pixels":
                media.expect(slot.cell, slot.value, slot.randomness, main=slot.is_main)
            else:
                self._stored_fields(opened, slot.cell, slot.value)

    def _sample(
        self, opened: OpenedRecord, index: int, bucket: Bucket, draw: Draw
    ) -> InterleavedSample:
        name, slots = self._slots(opened.record, index, bucket, draw.randomness)
        media = RowMedia(opened, self.tasks[name], draw.start)
        dropped = draw.randomness.for_("text").random() < self.text_dropout

        def element(slot: _Slot) -> Element:
            cell, value, is_condition = slot.cell, slot.value, not slot.is_target
            if cell.kind == "text":
                text = "" if dropped and is_condition else value
                fields = self._text_fields(
                    checked(repr(cell.column), text, as_text, InvalidRecordError)
                )
            elif cell.holds == "pixels":
                vit = self.vit if is_condition else None
                fields = media.read(cell, value, slot.randomness, main=slot.is_main, vit=vit)
            else:
                fields = {"kind": cell.kind} | self._stored_fields(opened, cell, value)
            return Element(column=cell.column, is_target=slot.is_target, **fields)

        loaded = {slot.place: element(slot) for slot in slots}
        elements = tuple(loaded[place] for place in sorted(loaded))
        return InterleavedSample(id=opened.record.name, task=name, elements=elements, index=index)

    def _stored_fields(self, opened: OpenedRecord, cell: Cell, source: Source) -> dict[str, Any]:
        file, spec = opened.files.array(source), opened.spec
        if cell.holds == "features":
            assert self.max_feature_tokens
            return read_features(file, self.max_feature_tokens)
        assert self.latents
        return self.latents.read(file, spec, 1 if cell.kind == "image" else spec.num_frames)

    def _text_fields(self, text: str) -> dict[str, Any]:
        if self.tokenizer is None:
            return {"kind": "text", "text": text}
        ids = self.tokenizer(text, verbose=False)["input_ids"]
        return {
            "kind": "text",
            "text": text,
            "input_ids": torch.tensor(ids[: self.max_text_tokens], dtype=torch.int64),
            "truncated": len(ids) > self.max_text_tokens,
        }
