"""Flags that several commands share, and that arrive as one argument."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import typer

Command: TypeAlias = Callable[..., None]
Flag: TypeAlias = tuple[str, Any, str | None, str]  # name, type, placeholder, help


def flag_group(
    argument: str, panel: str, flags: list[Flag], build: Callable[[dict[str, Any]], Any]
) -> Callable[[Command], Command]:
    """A decorator that adds `flags`, and passes `build(those given)` as `argument`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name, *_ in flags}
            built = build({name: value for name, value in given.items() if value is not None})
            command(**arguments, **{argument: built})

        # `ClipSpec` is imported for type checkers only.
        unimported = {"ClipSpec": object}
        own = inspect.signature(command, eval_str=True, locals=unimported).parameters
        parameters = [parameter for name, parameter in own.items() if name != argument]
        for name, kind, placeholder, text in flags:
            flag = "--" + name.replace("_", "-")
            option = typer.Option(flag, metavar=placeholder, help=text, rich_help_panel=panel)
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
