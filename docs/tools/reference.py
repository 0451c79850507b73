"""The parts of the reference that are generated from the code, as Markdown.

A page asks for one with a line such as `<!-- generated: presets -->`.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer

import avsync
from avsync.cli import app
from avsync.curating.criteria import MEANINGS
from avsync.manifests.columns import FALLBACK_NAMES, NAMES, STILL_NAMES
from avsync.spec.presets import PRESETS, REQUIRED
from avsync.tensors import inpainting


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def one_line(text: str) -> str:
    return " ".join(text.split())


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def presets() -> str:
    def shown(value: Any) -> str:
        if value == avsync.Mel.preset("wav2lip"):
            return "Mel.preset('wav2lip')"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {shown(part)}" for key, part in value.items()) + "}"
        if not hasattr(value, "__dataclass_fields__"):
            return repr(value)
        usual = vars(type(value)())
        changed = (f"{key}={part!r}" for key, part in vars(value).items() if part != usual[key])
        return f"{type(value).__name__}({', '.join(changed)})"

    def field(name: str, value: Any) -> str:
        return f"you give `{name}`" if value is REQUIRED else f"`{name}={shown(value)}`"

    return "\n".join(
        f"- **`{name}`**: {', '.join(field(*item) for item in fields.items())}"
        for name, fields in PRESETS.items()
    )


def errors(*, of_one_record: bool) -> str:
    kinds = [getattr(avsync, name) for name in avsync.__all__ if name.endswith("Error")]
    return "\n".join(
        f"- **`{kind.__name__}`** (`{kind.code}`). {one_line(kind.__doc__)}"
        for kind in kinds
        if kind not in (avsync.AVSyncError, avsync.RecordError)
        if issubclass(kind, avsync.RecordError) == of_one_record
    )


def column_names() -> str:
    fallbacks = FALLBACK_NAMES | {"video": (*STILL_NAMES, *FALLBACK_NAMES["video"])}
    rows = [(f"`{f}`", names(n), names(fallbacks.get(f, ()))) for f, n in NAMES.items() if n]
    return table(["field", "names", "failing those"], rows)


def causes() -> str:
    return "\n".join(f"- `{cause}`: {meaning}." for cause, meaning in MEANINGS.items())


def command_sections(command: Any, name: str) -> Iterator[str]:
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_sections(inner, f"{name} {word}")
    if hasattr(command, "commands"):
        return
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield f"## {name}"
    yield "    " + " ".join([name, *(p.metavar or p.name.upper() for p in arguments), "[OPTIONS]"])
    yield inspect.cleandoc(command.help)
    panels: dict[str | None, list[str]] = {}
    for p in command.params:
        if p in arguments:
            usage = f"`{p.metavar or p.name.upper()}`"
        else:
            value = "" if p.is_flag else " " + (p.metavar or "VALUE")
            usage = names(flag + value for flag in (*p.opts, *p.secondary_opts))
        default = f" Default: {p.default}." if p.default and not p.required else ""
        panels.setdefault(p.rich_help_panel, []).append(f"- {usage}: {p.help}{default}")
    for panel, lines in panels.items():
        if panel:
            yield f"**{panel}**"
        yield "\n".join(lines)


PARTS = {
    "presets": presets,
    "record errors": lambda: errors(of_one_record=True),
    "run errors": lambda: errors(of_one_record=False),
    "column names": column_names,
    "causes": causes,
    "inpainting": lambda: inspect.getdoc(inpainting),
    "commands": lambda: "\n\n".join(command_sections(typer.main.get_command(app), "avsync")),
}


def expand(page: str) -> str:
    """Return a page's Markdown with its generated parts filled in."""
    return re.sub(r"<!-- generated: (.+) -->", lambda asked: PARTS[asked[1]](), page)
