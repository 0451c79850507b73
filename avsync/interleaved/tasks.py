"""A task says which cells of a row make a sample, in what order, and which are its targets."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.random import Generator

from avsync.errors import SpecError
from avsync.fields import instance_of, normalise, number, one_of, optional, whole

Kind: TypeAlias = Literal["text", "image", "video"]
_KINDS = ("text", "image", "video")


class Cell(NamedTuple):
    column: str
    kind: Kind
    is_latent: bool

    @classmethod
    def parse(cls, text: str) -> Cell:
        """From "COLUMN", whose words tell the kind, or from "KIND:COLUMN"."""
        stated, _, column = text.strip().partition(":")
        if stated not in (*_KINDS, "latents") or not column:
            stated, column = "", text.strip()
        words = set((stated or column).lower().replace("-", "_").split("_"))
        is_latent = bool(words & {"latent", "latents"})
        if words & {"text", "caption", "prompt"}:
            return cls(column, "text", False)
        if "image" in words:
            return cls(column, "image", is_latent)
        is_video = is_latent or words & {"video", "bytes", "path"}
        return cls(column, "video" if is_video else "text", is_latent)


class Counts(NamedTuple):
    """The most elements of each kind in a sample."""

    text: int
    image: int
    video: int

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> Counts:
        return cls(*(sum(cell.kind == kind for cell in cells) for kind in _KINDS))

    def fit_in(self, capacity: Counts) -> bool:
        pictures = self.image + self.video <= capacity.image + capacity.video
        return self.text <= capacity.text and self.video <= capacity.video and pictures


def _elements(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not value:
        raise ValueError(f"{value!r} is not a list of columns")
    return tuple(map(instance_of(str), value))


@dataclass(frozen=True, kw_only=True)
class Task:
    """
    Attributes:
        elements: Columns in order. "a|b" is the first that the row has, and "a?" may be absent.
        target: The kind of the targets. By default, that of the last element.
        targets: How many of the last elements of that kind are targets, or "random".
        aligned: Whether the videos show the same moments, as those of an edit pair do.
    """

    elements: Sequence[str]
    weight: float = 1.0
    target: Kind | None = None
    targets: int | Literal["random"] = 1
    aligned: bool = False

    def __post_init__(self) -> None:
        normalise(
            self,
            elements=_elements,
            weight=lambda value: float(number(0)(value)),
            target=optional(one_of(*_KINDS)),
            targets=lambda value: value if value == "random" else whole(1)(value),
            aligned=instance_of(bool),
        )

    def choices(self) -> list[list[Cell]]:
        return [list(map(Cell.parse, one.removesuffix("?").split("|"))) for one in self.elements]

    def cells(self, filled: Collection[str]) -> tuple[Cell, ...] | None:
        """Up to the last target, for a row with the columns `filled`. None if it lacks any."""
        cells = []
        for element, choices in zip(self.elements, self.choices(), strict=True):
            cells += (found := [cell for cell in choices if cell.column in filled][:1])
            if not found and not element.endswith("?"):
                return None
        places = self._places(cells)
        if len(places) < (1 if self.targets == "random" else self.targets):
            return None
        return tuple(cells[: places[-1] + 1])

    def _places(self, cells: Sequence[Cell]) -> list[int]:
        return [n for n, cell in enumerate(cells) if cell.kind == (self.target or cells[-1].kind)]

    def draw_targets(self, cells: Sequence[Cell], rng: Generator) -> list[int]:
        places = self._places(cells)
        count = int(rng.integers(len(places))) + 1 if self.targets == "random" else self.targets
        return places[-count:]


_PIXELS = "video_bytes|image_bytes|video|image"
_CAPTION = "caption|text|prompt"


def _side(name: str) -> str:
    stored = ("video_latents", "image_latents", "latents", "video_bytes", "image_bytes", "bytes")
    return "|".join(f"{name}_{ending}" for ending in (*stored, "video", "image"))


BUILT_IN: dict[str, dict[str, Any]] = {
    "generate": {"elements": [_CAPTION, f"video_latents|image_latents|{_PIXELS}"]},
    "describe": {"elements": [_PIXELS, _CAPTION]},
    "edit": {
        "elements": [_side("input"), f"instruction|{_CAPTION}", _side("output")],
        "aligned": True,
    },
    "answer": {"elements": ["caption_i?", _PIXELS, "caption_q", "caption_a"]},
}
_DEFAULT = {"generate": 1, "edit": 1, "answer": 1}


def parse_tasks(tasks: Mapping[str, float | Mapping[str, Any]] | None) -> dict[str, Task]:
    parsed = {}
    for name, given in (_DEFAULT if tasks is None else tasks).items():
        own = given if isinstance(given, Mapping) else {"weight": given}
        try:
            parsed[name] = Task(**{**BUILT_IN.get(name, {}), **own})
        except TypeError:
            raise SpecError(
                f"The task {name!r} is not one of {', '.join(BUILT_IN)}, so it needs `elements`. "
                "A task's other keys are weight, target, targets and aligned."
            ) from None
    return {name: task for name, task in parsed.items() if task.weight}
