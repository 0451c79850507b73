"""`--storage-option`, for the commands that take URLs."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from avsync.errors import SpecError

HELP = "An argument of the URLs' fsspec back end, such as anon=true. Repeatable."
StorageOption = Annotated[
    list[str] | None, typer.Option("--storage-option", metavar="NAME=VALUE", help=HELP)
]


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """A value is text, unless it is JSON's true, false, an object or a list.

    Messages leave the values out, since they may be credentials.
    """
    options = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise SpecError("--storage-option takes NAME=VALUE.")
        is_json = value.lower() in ("true", "false") or value.startswith(("{", "["))
        try:
            options[name] = (
                json.loads(value.lower() if value.isalpha() else value) if is_json else value
            )
        except ValueError:
            raise SpecError(f"--storage-option {name} is not valid JSON.") from None
    return options
