"""Fill a feature store with T5 text embeddings and video codes, and read it back.

    python examples/extract_features.py MANIFEST STORE

Stop it at any time: the same command goes on where it was. It needs `transformers`.
"""

from __future__ import annotations

import argparse

import torch
from transformers import AutoTokenizer, T5EncoderModel

import avsync

TEXT_MODEL, TEXT_TOKENS = "google-t5/t5-small", 64
LEVELS = 8  # for each colour, so the codebook has 512 entries


def colour_codes(batch: avsync.Batch) -> torch.Tensor:
    """[B, T, H / 16, W / 16]: each patch's quantised colour. Put your video tokenizer here."""
    pixels = batch.as_float(range=(0, 1), layout="CTHW")
    red, green, blue = (
        (torch.nn.functional.avg_pool3d(pixels, (1, 16, 16)) * (LEVELS - 1)).round().int().unbind(1)
    )
    return (red * LEVELS + green) * LEVELS + blue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("store")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
    model = T5EncoderModel.from_pretrained(TEXT_MODEL).eval()

    def text_embeddings(batch: avsync.Batch) -> torch.Tensor:
        padding = {"padding": "max_length", "max_length": TEXT_TOKENS, "truncation": True}
        tokens = tokenizer([text or "" for text in batch.texts], return_tensors="pt", **padding)
        return (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).half()

    spec = avsync.ClipSpec(num_frames=17, fps=8, size=(128, 128), sample_rate=None)
    done = avsync.write_features(
        avsync.ClipDataset(options.manifest, spec),
        options.store,
        {"video_codes": colour_codes, "text_embeddings": text_embeddings},
        tag=f"{TEXT_MODEL}, {LEVELS} levels",
        batch_size=4,
    )
    print(f"{done.written} written, {done.kept} kept, {len(done.failures)} failed")
    print(avsync.FeatureDataset(options.store, spec=spec))


if __name__ == "__main__":
    main()
