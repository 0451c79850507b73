"""`InterleavedDataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from avsync.clips.opened import OpenedRecord, ReadOptions
from avsync.clips.plan import Start
from avsync.clips.randomness import Randomness
from avsync.errors import InvalidRecordError, LimitError, SpecError
from avsync.fields import Size, checked, optional, whole
from avsync.interleaved.media import RowMedia
from avsync.interleaved.samples import Element, InterleavedBatch, InterleavedSample
from avsync.interleaved.tasks import Cell, Counts, Task, parse_tasks
from avsync.loading.buckets import (
    Bucket,
    Buckets,
    TokenBudget,
    bucket_spec,
    fixed_shape,
    three_sizes,
)
from avsync.loading.dataset import SourceDataset, as_records
from avsync.loading.source import Draw, SampleSource
from avsync.manifests import ManifestSource, Mixture, as_mixture
from avsync.manifests.cells import text as as_text
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.tensors.batch import BatchMemory


@dataclass(frozen=True)
class _RowBucket(Bucket):
    """Rows whose tasks give the same numbers of elements, so that one batch size suits them."""

    capacity: frozenset[Counts] = frozenset()


class InterleavedDataset(SourceDataset[InterleavedSample, InterleavedBatch]):
    """One sample per row, under a task drawn from those that the row has the cells for.

    Args:
        manifest: As for `ClipDataset`. A `mix` weights the sources.
        spec: For the videos. Images take only its size, crop and flip.
        tasks: By name, the weight of a built-in task ("generate", "describe", "edit", "answer"),
            or a mapping with `elements` and any of weight, target, targets and aligned.
        tokenizer: A Hugging Face tokenizer, for each text's `input_ids`.
        latent_stride: The (frames, height, width) of pixels behind one latent. With it, a column
            of stored latents is loaded in place of pixels.
        text_dropout: The chance that the texts among a sample's conditions become "".
        seed, start, max_replacements, timeout, threads: As for `ClipDataset`.
    """

    def __init__(
        self,
        manifest: ManifestSource | Mixture,
        spec: ClipSpec,
        *,
        tasks: Mapping[str, float | Mapping[str, Any]] | None = None,
        tokenizer: Any = None,
        max_text_tokens: int = 512,
        latent_stride: tuple[int, int, int] | None = None,
        text_dropout: float = 0.0,
        seed: int = 0,
        start: Start = "random",
        max_replacements: int = 16,
        timeout: float | None = DEFAULT_TIMEOUT,
        threads: int | None = None,
    ) -> None:
        self._tasks = parse_tasks(tasks)
        self.source = _RowSource(
            manifest=as_records(manifest),
            spec=spec,
            tasks=self._tasks,
            tokenizer=tokenizer,
            max_text_tokens=checked("max_text_tokens", max_text_tokens, whole(1)),
            latent_stride=checked("latent_stride", latent_stride, optional(three_sizes)),
            text_dropout=text_dropout,
            seed=seed,
            start=start,
            max_replacements=max_replacements,
            timeout=timeout,
            threads=threads,
        )

    def __repr__(self) -> str:
        return f"InterleavedDataset({len(self):,} rows, tasks {list(self._tasks)}, {self.spec})"


@dataclass(kw_only=True, eq=False)
class _RowSource(SampleSource[InterleavedSample, InterleavedBatch]):
    tasks: dict[str, Task]
    tokenizer: Any
    max_text_tokens: int
    latent_stride: tuple[int, int, int] | None

    def __post_init__(self) -> None:
        """Find the tasks that each row can serve. Rows that fill the same cells share them."""
        super().__post_init__()
        parts = as_mixture(self.manifest).parts
        cells = (c for task in self.tasks.values() for choices in task.choices() for c in choices)
        named = {cell.column for cell in cells if self.latent_stride or not cell.is_latent}
        columns = sorted(named & {column for part in parts for column in part.columns})
        filled = np.zeros((len(self.manifest), max(1, len(columns))), bool)
        for n, column in enumerate(columns):
            filled[:, n] = np.concatenate([part.selection.filled(column) for part in parts])
        patterns, pattern_of = np.unique(filled, axis=0, return_inverse=True)
        self._pattern_of = pattern_of.ravel()
        self._options: list[dict[str, tuple[Cell, ...]]] = []
        for n, pattern in enumerate(patterns):
            present = [column for column, has in zip(columns, pattern, strict=False) if has]
            found = {name: task.cells(present) for name, task in self.tasks.items()}
            self._options.append({name: cells for name, cells in found.items() if cells})
            if not self._options[-1]:
                rows = np.flatnonzero(self._pattern_of == n)
                raise SpecError(
                    f"{len(rows):,} rows, such as {self.name(int(rows[0]))}, fit none of "
                    f"the tasks {list(self.tasks)}: of their columns they fill only {present}. "
                    "Add a task, or filter the manifest. Latents count only with latent_stride."
                )

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "tasks": {name: asdict(task) for name, task in self.tasks.items()},
            "latent_stride": self.latent_stride,
            "max_text_tokens": self.tokenizer is not None and self.max_text_tokens,
        }

    def collate(
        self, samples: Sequence[InterleavedSample], memory: BatchMemory
    ) -> InterleavedBatch:
        return InterleavedBatch(tuple(samples))

    def buckets(self, sizes: Sequence[Size] | None, frame_counts: Sequence[int] | None) -> Buckets:
        shapes = super().buckets(sizes, frame_counts)
        needs = [frozenset(map(Counts.of, options.values())) for options in self._options]
        capacities = list(dict.fromkeys(needs))
        capacity_of = np.array([capacities.index(need) for need in needs])[self._pattern_of]
        # Only those that occur, so that a budget is never refused for a bucket without rows.
        combined = shapes.of_record.astype(np.int64) * len(capacities) + capacity_of
        used, of_record = np.unique(combined, return_inverse=True)
        pairs = [
            (shapes.kinds[n // len(capacities)], capacities[n % len(capacities)])
            for n in used.tolist()
        ]
        return Buckets(
            [_RowBucket(s.size, s.num_frames, capacity) for s, capacity in pairs], of_record
        )

    def tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        assert isinstance(bucket, _RowBucket)
        frames, height, width = fixed_shape(bucket_spec(self.spec, bucket))
        text = 0 if self.tokenizer is None else self.max_text_tokens
        each = text, budget.count(1, height, width), budget.count(frames, height, width)
        return max(int(np.dot(counts, each)) for counts in bucket.capacity)

    def read(
        self, index: int, bucket: Bucket, draws: Sequence[Draw], options: ReadOptions
    ) -> list[InterleavedSample]:
        with OpenedRecord(self.manifest[index], bucket_spec(self.spec, bucket), options) as opened:
            return opened.run(lambda _: [self._sample(opened, index, bucket, one) for one in draws])

    def _draw_task(self, index: int, bucket: Bucket, randomness: Randomness) -> str:
        options = self._options[self._pattern_of[index]]
        names = list(options)
        if isinstance(bucket, _RowBucket):  # a replacement may come from another bucket
            names = [n for n in names if any(map(Counts.of(options[n]).fit_in, bucket.capacity))]
        if not names:
            raise LimitError(
                "it has more elements than the row that it would replace. Mend that row.",
                self.name(index),
            )
        weights = np.array([self.tasks[name].weight for name in names])
        return str(randomness.for_("task").choice(names, p=weights / weights.sum()))

    def _sample(
        self, opened: OpenedRecord, index: int, bucket: Bucket, draw: Draw
    ) -> InterleavedSample:
        record, randomness, media = opened.record, draw.randomness, RowMedia(opened, draw.start)
        name = self._draw_task(index, bucket, randomness)
        task, cells = self.tasks[name], self._options[self._pattern_of[index]][name]
        targets = task.draw_targets(cells, randomness.for_("targets"))
        dropped = randomness.for_("text").random() < self.text_dropout
        part, indices = as_mixture(self.manifest).part_of(index)
        contents, row = part.selection.contents, int(part.selection.rows[index - indices.start])
        main = contents.main_column(row)

        elements = {}
        # The main video comes first, since its segment decides where aligned ones start.
        for n, cell in sorted(enumerate(cells), key=lambda item: item[1].column != main):
            element = partial(Element, column=cell.column, is_target=n in targets)
            if cell.kind == "text":
                text = "" if dropped and n not in targets else contents.cell(cell.column, row)
                text = checked(repr(cell.column), text, as_text, InvalidRecordError)
                elements[n] = element(**self._text_fields(text))
                continue
            source = record.video if cell.column == main else contents.source(cell.column, row)
            if source is None:
                raise InvalidRecordError(f"its {cell.column!r} is empty. Fill it in.", record.name)
            if cell.is_latent and self.latent_stride:
                elements[n] = element(**media.latents(cell, source, self.latent_stride))
            else:
                own = randomness if task.aligned else randomness.at(n)  # one crop and one flip
                elements[n] = element(
                    **media.clip(cell, source, own, main=cell.column == main, aligned=task.aligned)
                )
        ordered = tuple(elements[n] for n in range(len(cells)))
        return InterleavedSample(id=record.name, task=name, elements=ordered, index=index)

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
