"""Tokenise captions, and encode the tokens."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from avsync.errors import SpecError

_TOKENS = {"clip": 77, "t5": 512}  # what each family of encoders is padded to


def tokenize_prompt(
    tokenizer: Any, prompt: str | list[str], text_encoder_architecture: str = "umt5-base"
) -> Tensor | list[Tensor]:
    """Return padded ids [prompts, length], or a pair for an architecture with two encoders."""
    padded = {"truncation": True, "padding": "max_length", "return_tensors": "pt"}
    ids: list[Tensor] = [
        tokenize(prompt, max_length=_TOKENS[family], **padded)["input_ids"]
        for family, tokenize in _by_family(
            tokenizer, text_encoder_architecture, "tokenizer"
        ).items()
    ]
    return ids[0] if len(ids) == 1 else ids


def encode_prompt(
    text_encoder: Any, input_ids: Any, text_encoder_architecture: str = "open_clip"
) -> tuple[Tensor, Tensor | None]:
    """Return the states for cross-attention, and CLIP's pooled embedding if there is a CLIP.

    An architecture with two encoders takes a pair of encoders and a pair of ids, CLIP's first.
    """
    encoders = _by_family(text_encoder, text_encoder_architecture, "text encoder")
    if "clip" not in encoders:
        return encoders["t5"](input_ids=input_ids, return_dict=True).last_hidden_state, None
    every_layer = {"return_dict": True, "output_hidden_states": True}
    clip_ids, t5_ids = input_ids if "t5" in encoders else (input_ids, None)
    clip = encoders["clip"](input_ids=clip_ids, **every_layer)
    if t5_ids is None:
        return clip.hidden_states[-2], clip[0]
    # This T5 is a whole encoder and decoder, which does not run without the decoder's input.
    t5 = encoders["t5"](input_ids=t5_ids, decoder_input_ids=torch.zeros_like(t5_ids), **every_layer)
    return t5.encoder_hidden_states[-2], clip[0]


def _by_family(given: Any, architecture: str, what: str) -> dict[str, Any]:
    """Return the one or two tokenizers or encoders by their family, "clip" or "t5"."""
    families = [family for family in _TOKENS if family in architecture.lower()]
    if not families:
        raise SpecError(
            f"text_encoder_architecture={architecture!r} is neither CLIP nor of the T5 family. "
            "Use 'CLIP', 'open_clip', 't5', 'umt5-base', 'umt5-xxl' or 'CLIP_T5_base'."
        )
    listed = given if isinstance(given, list | tuple | torch.nn.ModuleList) else [given]
    if len(listed) != len(families) or not all(map(callable, listed)):
        wanted = f"a {what}" if len(families) == 1 else f"a list of two {what}s, CLIP's first"
        raise SpecError(f"text_encoder_architecture={architecture!r} needs {wanted}.")
    return dict(zip(families, listed, strict=True))


class Prompts:
    """Turns one row's caption into its `prompt_input_ids`."""

    def __init__(self, tokenizer: Any, architecture: str, prefix: str | None) -> None:
        _by_family(tokenizer, architecture, "tokenizer")  # fails now rather than in a worker
        self._tokenizer, self._architecture, self._prefix = tokenizer, architecture, prefix or ""

    def __call__(self, caption: str | None) -> Tensor | list[Tensor]:
        ids = tokenize_prompt(self._tokenizer, self._prefix + (caption or ""), self._architecture)
        return [one[0] for one in ids] if isinstance(ids, list) else ids[0]
