"""A Griffe extension that prepares avsync's docstrings and signatures for the reference."""

import inspect
import re
from typing import Any

import griffe

_SEVERAL_NAMES = re.compile(r"^ +\w+(, \w+)+:", re.MULTILINE)


class ForTheReference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Keep `start, end: ...` as one entry. Griffe takes what follows a space for a type."""
        if obj.docstring:
            obj.docstring.value = _SEVERAL_NAMES.sub(
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """Show a default such as `DEFAULT_TIMEOUT` as its value."""
        named = [p for p in func.parameters if isinstance(p.default, griffe.Expr)]
        if named and func.parent and func.parent.kind is not griffe.Kind.FUNCTION:
            actual = inspect.signature(griffe.dynamic_import(func.path)).parameters
            for parameter in named:
                if isinstance(default := actual[parameter.name].default, int | float | str):
                    parameter.default = repr(default)
