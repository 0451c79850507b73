"""`audio_transform`, and a `transform` that would leave derived sound behind."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import avsync
from avsync import ClipDataset, ClipLoader, ClipSpec
from tests.support.media import video

SPEC = ClipSpec(num_frames=5, fps=25, size=(16, 16), audio_context=2, mismatch_gap=0.5)


def batches(spec=SPEC, loading=None, **options):
    dataset = ClipDataset([video("mp4_25")] * 4, spec, **options)
    return list(ClipLoader(dataset, 2, **loading or {}))


@pytest.fixture
def with_mel():
    pytest.importorskip("librosa")
    return replace(SPEC, mel=avsync.Mel())


@pytest.mark.parametrize("halve", [lambda w, _: w.mul_(0.5), lambda w, _: w.numpy() / 2])
def test_all_that_is_derived_comes_from_the_transformed_sound(with_mel, halve):
    plain, quiet = batches(with_mel)[0], batches(with_mel, audio_transform=halve)[0]
    assert plain.plans == quiet.plans
    for part in ("audio", "audio_with_context", "mismatched_audio"):
        assert quiet[part].equal(plain[part] / 2)
    assert quiet.audio_windows()[0].equal(plain.audio_windows()[0] / 2)
    assert quiet.mel.mean() < plain.mel.mean()
    assert quiet.mismatched_mel.mean() < plain.mismatched_mel.mean()


def level_from_every_generator(wave, rng):
    return torch.full_like(wave, rng.random() + torch.rand(()) + random.random() + np.random.rand())


def test_it_is_seeded_like_transform():
    def levels(**loading):
        loaded = batches(loading=loading, audio_transform=level_from_every_generator)
        assert all(batch.audio.equal(batch.mismatched_audio) for batch in loaded)
        return [level for batch in loaded for level in batch.audio[:, 0, 0].tolist()]

    before = torch.get_rng_state()
    alone = levels()
    assert len(set(alone)) == 4 and torch.get_rng_state().equal(before)
    assert alone == levels(num_workers=2) == levels(num_workers=2, workers="threads")


def test_it_needs_sound_and_keeps_its_length():
    with pytest.raises(avsync.SpecError, match="audio_transform.*sample_rate"):
        batches(ClipSpec(sample_rate=None), audio_transform=lambda wave, _: wave)
    with pytest.raises(avsync.SpecError, match="audio_transform.*same shape"):
        batches(audio_transform=lambda wave, _: wave[:, ::2])


def changing(*parts, change=lambda part: part * 2):
    return lambda clip, _: replace(clip, **{name: change(getattr(clip, name)) for name in parts})


def louder_in_place(clip, rng):
    clip.audio *= 2
    return clip


@pytest.mark.parametrize("transform", [changing("audio"), louder_in_place])
def test_a_transform_that_leaves_the_context_stale_is_an_error(transform):
    with pytest.raises(avsync.SpecError, match="not audio_with_context.*audio_transform"):
        batches(transform=transform)
    assert batches(replace(SPEC, audio_context=0), transform=transform)


@pytest.mark.parametrize("parts", [("audio", "audio_with_context"), ("mismatched_audio",)], ids=str)
def test_so_is_one_that_leaves_a_mel_stale(with_mel, parts):
    with pytest.raises(avsync.SpecError, match="not (mismatched_)?mel.*audio_transform"):
        batches(with_mel, transform=changing(*parts))


@pytest.mark.parametrize(
    "transform",
    [
        changing("mel"),
        changing("audio", "audio_with_context", "mel"),
        changing("audio", change=torch.Tensor.half),
        changing("audio", change=lambda _: None),
    ],
)
def test_other_changes_are_the_users_own(with_mel, transform):
    assert len(batches(with_mel, transform=transform)) == 2


def test_an_audio_track_does_not_change_without_its_context():
    def doubled(*names):
        def transform(clip, rng):
            clip.tracks.update({name: 2 * clip.tracks[name] for name in names})
            return clip

        record = avsync.Record(video("mp4_25"), tracks={"voice": video("mp4_25")})
        spec = replace(SPEC, tracks={"voice": avsync.AudioTrack()})
        return ClipDataset([record], spec, transform=transform)[0]

    doubled("voice", "voice_with_context")
    with pytest.raises(avsync.SpecError, match="voice_with_context.*both alike"):
        doubled("voice")
