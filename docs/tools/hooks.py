"""MkDocs hooks that generate the reference's tables, and give each example program a page."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from reference import expand

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_files(files: Files, config: Any) -> Files:
    for path in EXAMPLES.glob("*.py"):
        page = f"# {path.name}\n\n```python\n{path.read_text()}```\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=page))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    # In the repository a link goes to the program itself, and on the site to its page.
    return re.sub(r"\(\.\./(\.\./examples/\w+)\.py\)", r"(\1.md)", expand(markdown))
