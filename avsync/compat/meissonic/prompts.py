"""Captions as token ids."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from avsync.errors import SpecError

_CLIP_TOKENS, _T5_TOKENS = 77, 512


def tokenize_prompt(
    tokenizer: Any, prompt: str | list[str], text_encoder_architecture: str = "umt5-base"
) -> Tensor | list[Tensor]:
    """Padded ids [prompts, length], or a pair of them for an architecture with two encoders."""
    ids = [
        one(prompt, truncation=True, padding="max_length", max_length=length, return_tensors="pt")
        for one, length in _with_lengths(tokenizer, text_encoder_architecture)
    ]
    return ids[0]["input_ids"] if len(ids) == 1 else [one["input_ids"] for one in ids]


def _with_lengths(tokenizer: Any, architecture: str) -> list[tuple[Any, int]]:
    families = {"clip": _CLIP_TOKENS, "t5": _T5_TOKENS}
    lengths = [length for name, length in families.items() if name in architecture.lower()]
    if not lengths:
        raise SpecError(
            f"text_encoder_architecture={architecture!r} is neither CLIP nor of the T5 family. "
            "Use 'CLIP', 'open_clip', 't5', 'umt5-base', 'umt5-xxl' or 'CLIP_T5_base'."
        )
    tokenizers = tokenizer if isinstance(tokenizer, list | tuple) else [tokenizer]
    if len(tokenizers) != len(lengths) or not all(map(callable, tokenizers)):
        wanted = "a tokenizer" if len(lengths) == 1 else "a list of two tokenizers, CLIP's first"
        raise SpecError(f"text_encoder_architecture={architecture!r} needs {wanted}.")
    return list(zip(tokenizers, lengths, strict=True))


class Prompts:
    """Turns one row's caption into its `prompt_input_ids`."""

    def __init__(self, tokenizer: Any, architecture: str, prefix: str | None) -> None:
        _with_lengths(tokenizer, architecture)  # fails now rather than in a worker
        self._tokenizer, self._architecture, self._prefix = tokenizer, architecture, prefix or ""

    def __call__(self, caption: str | None) -> Tensor | list[Tensor]:
        ids = tokenize_prompt(self._tokenizer, self._prefix + (caption or ""), self._architecture)
        return [one[0] for one in ids] if isinstance(ids, list) else ids[0]
