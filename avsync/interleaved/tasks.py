"""A task says which cells of a row make a sample, in what order, and which are its targets."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from avsync.clips.randomness import Randomness
from avsync.errors import SpecError
from avsync.fields import (
    checked,
    instance_of,
    normalise,
    number,
    one_of,
    optional,
    positive_rate,
    whole,
)
from avsync.timeline.exact import Number

Kind: TypeAlias = Literal["text", "image", "video"]
_KINDS = ("text", "image", "video")


class Cell(NamedTuple):
    column: str
    kind: Kind
    holds: Literal["text", "pixels", "latents", "features"]

    @classmethod
    def parse(cls, text: str) -> Cell:
        """Parse "COLUMN", whose words tell the kind, or "KIND:COLUMN"."""
        stated, _, column = text.strip().partition(":")
        if stated not in (*_KINDS, "latents", "features") or not column:
            stated, column = "", text.strip()
        words = set((stated or column).lower().replace("-", "_").split("_"))
        if stated == "features":
            return cls(column, "image" if "image" in column.lower() else "video", "features")
        is_latent = bool(words & {"latent", "latents"})
        if words & {"text", "caption", "prompt"}:
            return cls(column, "text", "text")
        if is_latent or words & {"image", "video", "bytes", "path"}:
            kind: Kind = "image" if "image" in words else "video"
            return cls(column, kind, "latents" if is_latent else "pixels")
        return cls(column, "text", "text")


class Counts(NamedTuple):
    """The most elements of each kind in a sample, and those that a ViT sees as well."""

    text: int
    image: int
    video: int
    features: int
    vit_image: int
    vit_video: int

    @classmethod
    def of(cls, cells: Sequence[Cell], *, with_vit: bool) -> Counts:
        kinds = ["features" if cell.holds == "features" else cell.kind for cell in cells]
        # The last cell is always a target. Any other may be a condition.
        for_vit = [cell.kind for cell in cells[:-1] if with_vit and cell.holds == "pixels"]
        return cls(
            text=kinds.count("text"),
            image=kinds.count("image"),
            video=kinds.count("video"),
            features=kinds.count("features"),
            vit_image=for_vit.count("image"),
            vit_video=for_vit.count("video"),
        )

    def fit_in(self, capacity: Counts) -> bool:
        def needs(counts: Counts) -> tuple[int, ...]:
            """Return the totals to compare. An image may take a video's place."""
            videos = counts.video, counts.vit_video
            pictures = counts.image + counts.video, counts.vit_image + counts.vit_video
            return counts.text, counts.features, *videos, *pictures

        return all(own <= most for own, most in zip(needs(self), needs(capacity), strict=True))


def _elements(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) or not value:
        raise ValueError(f"{value!r} is not a list of columns")
    return tuple(map(instance_of(str), value))


@dataclass(frozen=True, kw_only=True)
class Task:
    """One way to make a sample from a row.

    Attributes:
        elements: Columns in order. "a|b" is the first that the row has, and "a?" may be absent.
            The words image, video, bytes, path and latents in a name give its kind, and any other
            column is text. "image:COLUMN" states the kind, and "features:COLUMN" marks stored
            ViT features.
        target: The kind of the targets. By default, that of the last element.
        targets: How many of the last elements of that kind are targets, or "random". The
            other elements before the last target are conditions, and later ones are not loaded.
        end: "random" ends the sample at any element of that kind, in place of the last.
        aligned: Whether the videos share their start, crop and flip, as those of an edit do.
        spread_fps: Take frames from the whole video at about this rate, and not from one window.
            The spec's `num_frames` is then the most, and `clip.fps` is the exact rate.
        fallback: The elements for a row that fits no task otherwise.
    """

    elements: Sequence[str]
    weight: float = 1.0
    target: Kind | None = None
    targets: int | Literal["random"] = 1
    end: Literal["last", "random"] = "last"
    aligned: bool = False
    spread_fps: Number | None = None
    fallback: Sequence[str] | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            elements=_elements,
            weight=lambda value: float(number(0)(value)),
            target=optional(one_of(*_KINDS)),
            targets=lambda value: value if value == "random" else whole(1)(value),
            end=one_of("last", "random"),
            aligned=instance_of(bool),
            spread_fps=optional(positive_rate),
            fallback=optional(_elements),
        )

    def identity(self) -> dict[str, Any]:
        """Return the task as a saved state describes it, without the options that are off."""
        always = ("elements", "weight", "target", "targets", "aligned")
        described = {name: getattr(self, name) for name in always}
        if self.end != "last":
            described["end"] = self.end
        if self.spread_fps:
            described["spread_fps"] = str(self.spread_fps)
        return described

    def choices(self) -> list[list[Cell]]:
        return [list(map(Cell.parse, one.removesuffix("?").split("|"))) for one in self.elements]

    def with_fallback(self) -> Task:
        return replace(self, elements=self.fallback or self.elements)

    def cells(self, filled: Collection[str]) -> tuple[Cell, ...] | None:
        """Return a row's cells up to the last target, or None if `filled` lacks a needed column."""
        cells = []
        for element, choices in zip(self.elements, self.choices(), strict=True):
            cells += (found := [cell for cell in choices if cell.column in filled][:1])
            if not found and not element.endswith("?"):
                return None
        places = self._places(cells)
        return tuple(cells[: places[-1] + 1]) if len(places) >= self._fewest_targets else None

    @property
    def _fewest_targets(self) -> int:
        return 1 if self.targets == "random" else self.targets

    def _places(self, cells: Sequence[Cell]) -> list[int]:
        """Return the places of the cells that can be targets."""
        return [n for n, cell in enumerate(cells) if cell.kind == (self.target or cells[-1].kind)]

    def draw_targets(self, cells: Sequence[Cell], randomness: Randomness) -> list[int]:
        """Return the places of the targets among `cells`. The last one ends the sample."""
        places = self._places(cells)
        if self.end == "random":
            rng = randomness.for_("end")
            places = places[: rng.integers(self._fewest_targets, len(places), endpoint=True)]
        if self.targets == "random":
            return places[-1 - int(randomness.for_("targets").integers(len(places))) :]
        return places[-self.targets :]


_PIXELS = "video_bytes|image_bytes|video|image"
_FEATURES = "features:video_features|features:image_features|features:vit_features"
_CAPTION = "caption|text|prompt"
_DEFAULT = {"generate": 1, "edit": 1, "answer": 1}


def _edit(*more_endings: str, instruction_first: bool) -> list[str]:
    stored = ("video_latents", "image_latents", "latents", "video_bytes", "image_bytes", "bytes")
    endings = (*stored, "video", "image", *more_endings)
    before, after = ("|".join(f"{side}_{end}" for end in endings) for side in ("input", "output"))
    instruction = f"instruction|{_CAPTION}"
    return [instruction, before, after] if instruction_first else [before, instruction, after]


def _built_in(*, features: bool, instruction_first: bool) -> dict[str, dict[str, Any]]:
    seen = f"{_FEATURES}|{_PIXELS}" if features else _PIXELS
    return {
        "generate": {"elements": [_CAPTION, f"video_latents|image_latents|{_PIXELS}"]},
        "describe": {"elements": [seen, _CAPTION]},
        "edit": {
            "elements": _edit(instruction_first=instruction_first),
            "fallback": _edit("video_url", "image_url", instruction_first=instruction_first),
            "aligned": True,
        },
        "answer": {
            "elements": ["caption_i?", seen, "caption_q", "caption_a"],
            "fallback": ["caption_i?", "caption_q", "caption_a"],
        },
    }


def parse_tasks(
    tasks: Mapping[str, float | Mapping[str, Any]] | None, *, features: bool
) -> dict[str, Task]:
    """Return the tasks by name. With `features`, built-in ones prefer stored ViT features."""
    parsed = {}
    for name, given in (_DEFAULT if tasks is None else tasks).items():
        own = dict(given) if isinstance(given, Mapping) else {"weight": given}
        is_built_in_edit = name == "edit" and "elements" not in own
        first = is_built_in_edit and own.pop("instruction_first", False)
        instruction_first = checked("instruction_first", first, instance_of(bool))
        usual = _built_in(features=features, instruction_first=instruction_first).get(name, {})
        if "elements" in own:
            usual.pop("fallback", None)
        try:
            parsed[name] = Task(**usual | own)
        except TypeError:
            raise SpecError(
                f"The task {name!r} has the keys {list(own)}. A task takes elements, weight, "
                "target, targets, end, aligned and spread_fps, and the built-in edit takes "
                "instruction_first. Only generate, describe, edit and answer need no `elements`."
            ) from None
    return {name: task for name, task in parsed.items() if task.weight}
