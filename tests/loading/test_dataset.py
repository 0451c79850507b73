"""`ClipDataset`, `collate` and `Batch` under a plain DataLoader."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import avsync
from avsync import ClipDataset, ClipSpec, Record, VideoTrack
from avsync.tensors import inpainting
from tests.support.media import CASES, heard_at, load, numbers, video

SPEC = ClipSpec(num_frames=6, fps=25, size=(48, 48))
NAMES = ["mp4_25", "mp4_50", "all_agree", "bt709"]
RECORDS = [Record(video(name), id=name, text=f"about {name}") for name in NAMES]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_plain_dataloader(context):
    loader = DataLoader(
        ClipDataset(RECORDS, SPEC),
        batch_size=2,
        num_workers=1,
        collate_fn=avsync.collate,
        multiprocessing_context=context,
        persistent_workers=True,
    )
    first, second = list(loader), list(loader)
    assert [name for batch in first for name in batch.ids] == NAMES
    assert [b.plans for b in first] != [b.plans for b in second]
    for batch in first:
        assert batch.video.shape == (2, 6, 3, 48, 48) and batch.audio.shape == (2, 1, 3840)
        for name, frames, audio in zip(batch.ids, batch.video, batch.audio, strict=True):
            shown = CASES[name]["frame_times"][numbers(frames)[0]]
            assert heard_at(audio, seed=CASES[name]["seed"]) == pytest.approx(shown, abs=1e-4)


def test_an_error_keeps_its_type_across_a_worker():
    dataset = ClipDataset([video("no_audio")], SPEC)
    with pytest.raises(avsync.NoAudioError, match="no_audio.mp4"):
        list(DataLoader(dataset, num_workers=1, collate_fn=avsync.collate))


def test_a_replacement_brings_all_its_own_fields():
    records = [Record("nowhere.mp4", id="bad", text="lost", extra={"n": 0}), RECORDS[1]]
    clip = ClipDataset(records, SPEC)[0]
    assert (clip.id, clip.text, clip.index, clip.extra) == ("mp4_50", "about mp4_50", 1, {})
    assert [(f.index, f.id, f.code) for f in clip.failures] == [(0, "bad", "missing_file")]
    with pytest.raises(avsync.MissingFileError):
        ClipDataset(records, SPEC, max_replacements=0)[0]
    with pytest.raises(avsync.MissingFileError, match="3 other records were tried"):
        ClipDataset([f"{n}.mp4" for n in range(9)], SPEC, max_replacements=3)[0]


def test_collate_pads_time_and_gives_lengths():
    spec = {"size": (8, 8), "audio_context": 1, "tracks": {"c": VideoTrack(fill=9)}}
    short, long = (load(video("mp4_25"), 1, num_frames=n, **spec) for n in (2, 5))
    batch = avsync.collate([short, long])
    assert (batch.lengths.tolist(), batch.audio_lengths.tolist()) == ([2, 5], [1280, 3200])
    assert batch.frames_valid.sum(1).tolist() == [2, 5]
    assert batch.audio_with_context_valid.sum(1).tolist() == [2560, 4480]
    assert torch.equal(batch.video[0, :2], short.video) and not batch.video[0, 2:].any()
    assert torch.equal(batch.audio[0, :, :1280], short.audio) and not batch.audio[0, :, 1280:].any()
    assert batch.as_float("c", layout="CTHW").shape == (2, 3, 5, 8, 8)
    with pytest.raises(avsync.SpecError, match="`size`"):
        avsync.collate([short, replace(long, video=long.video[..., :4])])


def test_a_batch_unpacks_into_keyword_arguments():
    batch = avsync.collate([load(video("mp4_25"), num_frames=2, size=(8, 8), sample_rate=None)])
    parts = {**batch}
    assert parts["video"] is batch["video"] is batch.video and parts["ids"] == batch.ids
    assert "audio" not in parts and "labels" not in batch and batch.get("labels", 0) == 0
    with pytest.raises(KeyError, match="no part 'audio'"):
        batch["audio"]


def test_to_moves_every_tensor():
    references = [{"type": "video", "path": video("mp4_25")}]
    spec = {"references": avsync.References(max_seconds=0.1), "tracks": {"c": VideoTrack(fill=9)}}
    clip = load(
        Record(video("mp4_25"), references=references), num_frames=2, motion_frames=1, **spec
    )
    moved = avsync.collate([clip]).to("meta")
    tensors = [value for value in vars(moved).values() if isinstance(value, torch.Tensor)]
    tensors += [moved.tracks["c"], moved.tracks_valid["c"], moved.references[0][0].audio]
    assert len(tensors) == 11 and all(tensor.is_meta for tensor in tensors)


def test_transforms_are_seeded():
    def tag(clip, rng):
        clip.extra = {"noise": rng.random()}
        return clip

    def draws():
        torch.manual_seed(0)
        dataset = ClipDataset(RECORDS, SPEC, text_dropout=0.5, inpaint="mixed", transform=tag)
        clips = [dataset[0] for _ in range(12)]
        return [(c.text, c.extra["noise"], int(c.inpaint_mask.sum())) for c in clips]

    texts, noises, hidden = zip(*(first := draws()), strict=True)
    assert first == draws() and set(texts) == {"", "about mp4_25"}
    assert len(set(noises)) == 12 and len(set(hidden)) > 3
    with pytest.raises(avsync.SpecError, match="returned NoneType"):
        ClipDataset(RECORDS, SPEC, transform=lambda clip, rng: None)[0]


@pytest.mark.parametrize("kind", inpainting.KINDS)
def test_inpainting_masks(kind):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        assert inpainting.draw_mask({kind: 1}, (1, 1, 1), rng).shape == (1, 1, 1, 1)
        mask = inpainting.draw_mask({kind: 1}, (16, 40, 64), rng)[:, 0]
        shares = mask.mean(axis=(1, 2))
        kept = int((shares == 0).sum())
        if kind in ("box", "ellipse", "circle"):
            assert (mask == mask[0]).all() and 0 < shares[0] < 0.6
        elif kind in ("timed_box", "small_boxes"):
            assert 4 <= kept < 16 and shares.max() < 0.6
        elif kind == "noise":
            assert (np.abs(shares - 0.5) < 0.05).all()
        elif kind == "frames":
            assert set(shares) == {0, 1}
        elif kind == "between_ends":
            assert 2 <= kept <= 8 and shares[kept // 2 : -kept // 2].all()
        else:
            assert kept in {"everything": [0], "after_first": [1]}.get(kind, [1, 2, 3, 4])
            assert (shares[kept:] == 1).all()
