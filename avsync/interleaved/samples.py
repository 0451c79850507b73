"""What an `InterleavedDataset` gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from avsync.clips.clip import Failure
from avsync.interleaved.tasks import Kind
from avsync.loading.buckets import TokenBudget
from avsync.tensors.batch import Movable, OpaqueTuple
from avsync.tensors.clip import Clip


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Element:
    """One cell of a row. It has `text`, a `clip`, `latents` or `features`.

    Attributes:
        input_ids: With a tokenizer, the text's tokens, unpadded.
        truncated: Whether `input_ids` were cut to `max_text_tokens`. `text` is always whole.
        clip: An image is a clip of one frame.
        vit_video: With `vit_size`, a condition's frames at that size too: uint8 [T, 3, h, w].
        latents: [C, T, H, W], in the type that they were stored in.
        features: A ViT's stored output, [L, D].
        vit_tokens: The tokens of `vit_video` or `features`.
        shape: The (frames, height, width) of the clip, or of what the latents stand for.
    """

    kind: Kind
    column: str
    is_target: bool
    text: str | None = None
    input_ids: Tensor | None = None
    truncated: bool = False
    clip: Clip | None = None
    latents: Tensor | None = None
    shape: tuple[int, int, int] | None = None
    vit_video: Tensor | None = None
    features: Tensor | None = None
    vit_tokens: int = 0

    def tokens(self, budget: TokenBudget) -> int:
        """Return its tokens. Text counts only if the dataset has a tokenizer."""
        if self.kind == "text":
            return 0 if self.input_ids is None else len(self.input_ids)
        return self.vit_tokens + (budget.count(*self.shape) if self.shape else 0)

    def __repr__(self) -> str:
        shape = self.shape if self.features is None else self.features.shape
        content = f"{self.text!r:.40}" if shape is None else "x".join(map(str, shape))
        role = "target" if self.is_target else "condition"
        return f"Element({self.kind} {role} from {self.column}: {content})"


@dataclass(kw_only=True, eq=False)
class InterleavedSample:
    """A row under one task. `elements` are in the task's order, and end with a target."""

    id: str
    task: str
    elements: tuple[Element, ...]
    index: int | None = None
    failures: tuple[Failure, ...] = ()

    @property
    def conditions(self) -> tuple[Element, ...]:
        """The elements that the model is given."""
        return tuple(element for element in self.elements if not element.is_target)

    @property
    def targets(self) -> tuple[Element, ...]:
        """The elements that the model has to produce."""
        return tuple(element for element in self.elements if element.is_target)

    def tokens(self, budget: TokenBudget) -> int:
        return sum(element.tokens(budget) for element in self.elements)


@dataclass(eq=False)
class InterleavedBatch(Movable):
    """Samples side by side. They are not stacked, since models pack them into one sequence."""

    samples: tuple[InterleavedSample, ...]

    def __post_init__(self) -> None:
        # Lightning rebuilds the dataclasses in a plain tuple, and raises on frozen ones.
        self.samples = OpaqueTuple(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[InterleavedSample]:
        return iter(self.samples)

    def __getitem__(self, position: int) -> InterleavedSample:
        return self.samples[position]

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self]

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for sample in self for failure in sample.failures)

    def tokens(self, budget: TokenBudget) -> int:
        return sum(sample.tokens(budget) for sample in self)
