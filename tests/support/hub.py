"""Real Hugging Face libraries and models, where they are to be had."""

import pytest

T5 = "google-t5/t5-small"


def pretrained(class_name):
    kind = getattr(pytest.importorskip("transformers"), class_name)
    try:
        return kind.from_pretrained(T5)
    except OSError as error:
        pytest.skip(f"{T5} cannot be downloaded: {str(error).splitlines()[0]}")


def letters(text, max_length=None, **options):
    """A tokenizer of one token per letter, for tests that are not about tokenising."""
    import torch

    ids = [ord(letter) for letter in text]
    if max_length is None:
        return {"input_ids": ids}
    return {"input_ids": torch.tensor([(ids + [0] * max_length)[:max_length]])}
