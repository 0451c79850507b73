"""Masks of a face whose key points are known."""

import numpy as np
import pytest
import torch

import avsync
from avsync import Follow, Record
from avsync.framing.face_track import KEY_POINTS, TRACK_NAME, encode_face_track
from tests.support.media import load, video

EYES = [(-15, -10), (-5, -10), (5, -10), (15, -10)]
MOUTH = [(-8, 14), (8, 14), (0, 11), (0, 13), (0, 15), (0, 18)]
JAW = [(-22, -5), (-18, 18), (0, 30), (18, 18), (22, -5)]
POINTS = np.add([*EYES, (0, 3), *MOUTH, *JAW], (60, 48))
LIPS = [n for n, name in enumerate(KEY_POINTS) if "lip" in name or "mouth" in name]


@pytest.fixture(scope="module")
def record():
    frames = np.arange(50)
    points = POINTS + frames[:, None, None] * [1, 0]
    boxes = np.hstack([points.min(1) - (0, 18), points.max(1)])
    track = encode_face_track(frames / 25, boxes, 0 * frames, points, frames != 2)
    return Record(video("mp4_25"), tracks={TRACK_NAME: track})


def covered(mask, points):
    """Whether each frame's mask holds each of its points."""
    x, y = points.long().unbind(-1)
    return mask[torch.arange(len(mask))[:, None], 0, y, x]


@pytest.mark.parametrize(
    "spec",
    [{}, {"flip": 1}, {"size": (200, 200), "crop": "pad"}, {"size": 128, "follow": Follow()}],
    ids=str,
)
def test_masks_lie_on_the_face_under_any_crop(record, spec):
    clip = load(record, 0.2, num_frames=4, face=True, **spec)
    face, lips = clip.face_mask("face"), clip.face_mask("lips")
    assert face.dtype == torch.bool and face.shape == (4, 1, *clip.video.shape[2:])
    assert covered(face, clip.face_points).all() and not (lips & ~face).any()
    assert covered(lips, clip.face_points).all(0).nonzero().flatten().tolist() == LIPS
    assert covered(lips, clip.face_points).sum() == 4 * len(LIPS)
    for mask, box in zip(face, clip.face_boxes, strict=True):
        rows, columns = mask[0].nonzero().T
        extent = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (extent - box).abs().max() < 0.15 * (box[2] - box[0])


def test_a_batch_has_no_mask_where_the_face_is_lost_or_padded(record):
    clips = [load(record, num_frames=count, face=True) for count in (4, 1)]
    batch = avsync.collate(clips)
    with torch.autocast("cpu", torch.bfloat16):
        masks = batch.face_mask("lips")
    assert torch.equal(masks[0], clips[0].face_mask("lips"))
    assert masks.flatten(2).any(2).tolist() == [[True, True, False, True], [True] + [False] * 3]
    assert batch.to("meta").face_mask().shape == masks.shape


def test_a_mask_needs_a_face_and_a_known_part(record):
    with pytest.raises(avsync.SpecError, match="face=True"):
        load(record, num_frames=1).face_mask("face")
    with pytest.raises(avsync.SpecError, match="'lips'"):
        load(record, num_frames=1, face=True).face_mask("mouth")
