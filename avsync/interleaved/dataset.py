"""`InterleavedDataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from avsync.clips.frames import Allocate
from avsync.clips.plan import Start, checked_start
from avsync.clips.randomness import Randomness
from avsync.clips.read import ReadOptions, with_files
from avsync.clips.sound import import_audio_extras
from avsync.errors import LimitError, SpecError
from avsync.fields import Size, checked, number, optional, whole
from avsync.interleaved.media import RowMedia
from avsync.interleaved.samples import Element, InterleavedBatch, InterleavedSample
from avsync.interleaved.tasks import Cell, Counts, parse_tasks
from avsync.loading.buckets import Buckets, TokenBudget, fixed_shape, three_sizes
from avsync.loading.keys import Bucket, SampleKey, bucket_spec
from avsync.loading.replacing import ReplacingDataset
from avsync.manifests import Manifest, ManifestSource, Mixture, as_mixture
from avsync.media.files import Files
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.tensors.batch import BatchMemory


@dataclass(frozen=True)
class _RowBucket(Bucket):
    """Rows whose tasks give the same numbers of elements, so that one batch size suits them."""

    room: frozenset[Counts] = frozenset()


class InterleavedDataset(ReplacingDataset[InterleavedSample, InterleavedBatch]):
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
        self._tasks, self._start = parse_tasks(tasks), checked_start(start)
        self._tokenizer = tokenizer
        self._max_text_tokens: int = checked("max_text_tokens", max_text_tokens, whole(1))
        self._latent_stride = checked("latent_stride", latent_stride, optional(three_sizes))
        self._text_dropout = float(checked("text_dropout", text_dropout, number(0, 1)))
        super().__init__(manifest, spec, seed, max_replacements, timeout, threads)
        self._parts = as_mixture(self.manifest).parts
        self._find_options()

    def _find_options(self) -> None:
        """The tasks that each row can serve. Rows with the same cells filled share an entry."""
        cells = (c for task in self._tasks.values() for choices in task.choices() for c in choices)
        named = {cell.column for cell in cells if self._latent_stride or not cell.is_latent}
        columns = sorted(named & {column for part in self._parts for column in part.columns})
        filled = np.zeros((len(self), max(1, len(columns))), bool)
        for n, column in enumerate(columns):
            filled[:, n] = np.concatenate([part._filled(column) for part in self._parts])
        patterns, pattern_of = np.unique(filled, axis=0, return_inverse=True)
        self._pattern_of = pattern_of.ravel()
        self._options: list[dict[str, tuple[Cell, ...]]] = []
        for n, pattern in enumerate(patterns):
            present = [column for column, has in zip(columns, pattern, strict=False) if has]
            found = {name: task.cells(present) for name, task in self._tasks.items()}
            self._options.append({name: cells for name, cells in found.items() if cells})
            if not self._options[-1]:
                rows = np.flatnonzero(self._pattern_of == n)
                raise SpecError(
                    f"{len(rows):,} rows, such as {self._name(int(rows[0]))}, fit none of "
                    f"the tasks {list(self._tasks)}: of their columns they fill only {present}. "
                    "Add a task, or filter the manifest. Latents count only with latent_stride."
                )

    def __repr__(self) -> str:
        return f"InterleavedDataset({len(self):,} rows, tasks {list(self._tasks)}, {self.spec})"

    def _settings(self) -> dict[str, Any]:
        return {
            "start": str(self._start),
            "text_dropout": self._text_dropout,
            "tasks": {name: asdict(task) for name, task in self._tasks.items()},
            "latent_stride": self._latent_stride,
            "max_text_tokens": self._tokenizer is not None and self._max_text_tokens,
        }

    def _collate(
        self, memory: BatchMemory, samples: Sequence[InterleavedSample]
    ) -> InterleavedBatch:
        return InterleavedBatch(tuple(samples))

    def _buckets(self, sizes: Sequence[Size] | None, frame_counts: Sequence[int] | None) -> Buckets:
        shapes = super()._buckets(sizes, frame_counts)
        needs = [frozenset(map(Counts.of, options.values())) for options in self._options]
        rooms = list(dict.fromkeys(needs))
        room_of = np.array([rooms.index(need) for need in needs])[self._pattern_of]
        # Only those that occur, so that a budget is never refused for a bucket without rows.
        combined = shapes.of_record.astype(np.int64) * len(rooms) + room_of
        used, of_record = np.unique(combined, return_inverse=True)
        pairs = [(shapes.kinds[n // len(rooms)], rooms[n % len(rooms)]) for n in used.tolist()]
        return Buckets([_RowBucket(s.size, s.num_frames, room) for s, room in pairs], of_record)

    def _tokens(self, bucket: Bucket, budget: TokenBudget) -> int:
        assert isinstance(bucket, _RowBucket)
        frames, height, width = fixed_shape(bucket_spec(self.spec, bucket))
        text = 0 if self._tokenizer is None else self._max_text_tokens
        each = text, budget.count(1, height, width), budget.count(frames, height, width)
        return max(int(np.dot(counts, each)) for counts in bucket.room)

    def _read(
        self,
        index: int,
        draws: Sequence[tuple[SampleKey, Randomness]],
        options: ReadOptions,
        allocate: Allocate,
    ) -> list[InterleavedSample]:
        import_audio_extras(self.spec)

        def work(files: Files) -> list[InterleavedSample]:
            return [self._sample(files, index, *draw) for draw in draws]

        return with_files(self._name(index), options, work)

    def _draw_task(self, index: int, bucket: Bucket, randomness: Randomness) -> str:
        options = self._options[self._pattern_of[index]]
        names = list(options)
        if isinstance(bucket, _RowBucket):  # a replacement may come from another bucket
            names = [n for n in names if any(map(Counts.of(options[n]).fit_in, bucket.room))]
        if not names:
            raise LimitError(
                "it has more elements than the row that it would replace. Mend that row.",
                self._name(index),
            )
        weights = np.array([self._tasks[name].weight for name in names])
        return str(randomness.for_("task").choice(names, p=weights / weights.sum()))

    def _locate(self, index: int) -> tuple[Manifest, int]:
        for part in self._parts:
            if index < len(part):
                break
            index -= len(part)
        return part, index

    def _sample(
        self, files: Files, index: int, key: SampleKey, randomness: Randomness
    ) -> InterleavedSample:
        name = self._draw_task(index, key.bucket, randomness)
        task, cells = self._tasks[name], self._options[self._pattern_of[index]][name]
        targets = task.draw_targets(cells, randomness.for_("targets"))
        dropped = randomness.for_("text").random() < self._text_dropout
        part, row = self._locate(index)
        record, main = part[row], part._main_column(row)
        start = self._start if key.start is None else key.start
        media = RowMedia(files, record, bucket_spec(self.spec, key.bucket), start)

        elements = {}
        # The main video comes first, since its segment decides where aligned ones start.
        for n, cell in sorted(enumerate(cells), key=lambda item: item[1].column != main):
            element = partial(Element, column=cell.column, is_target=n in targets)
            if cell.kind == "text":
                text = "" if dropped and n not in targets else part._text(row, cell.column)
                elements[n] = element(**self._text_fields(text))
                continue
            source = record.video if cell.column == main else part._media(row, cell.column)
            if cell.is_latent:
                elements[n] = element(**media.latents(cell, source, self._latent_stride))
            else:
                own = randomness if task.aligned else randomness.at(n)  # one crop and one flip
                elements[n] = element(
                    **media.clip(cell, source, own, main=cell.column == main, aligned=task.aligned)
                )
        ordered = tuple(elements[n] for n in range(len(cells)))
        return InterleavedSample(id=record.name, task=name, elements=ordered, index=index)

    def _text_fields(self, text: str) -> dict[str, Any]:
        if self._tokenizer is None:
            return {"kind": "text", "text": text}
        ids = self._tokenizer(text, verbose=False)["input_ids"]
        return {
            "kind": "text",
            "text": text,
            "input_ids": torch.tensor(ids[: self._max_text_tokens], dtype=torch.int64),
            "truncated": len(ids) > self._max_text_tokens,
        }
