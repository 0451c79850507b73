"""The curated face's boxes and points, under any crop, and the presets that follow it."""

import numpy as np
import pytest
import torch

import avsync
from avsync import ClipSpec, Follow, Record
from avsync.framing.face_track import KEY_POINTS, encode_face_track
from tests.support.media import load, write

NAMES = list(KEY_POINTS)
TIMES = np.arange(25) / 25
BOXES = np.array([100, 20, 132, 52]) + np.arange(25)[:, None] * [1, 0, 1, 0]
SIDES = [8 if "left" in name else 24 if "right" in name else 16 for name in NAMES]
POINTS = BOXES[:, None, :2] + np.column_stack([SIDES, np.full(16, 16)])


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    def draw(n):
        picture, (left, top, right, bottom) = np.zeros((96, 160, 3), np.uint8), BOXES[n]
        picture[top:bottom, left:right] = 255
        return picture

    path = write(tmp_path_factory.mktemp("face") / "a.mp4", seconds=1, draw=draw)["video"]
    found = np.arange(25) != 6
    track = encode_face_track(TIMES, BOXES * found[:, None], TIMES * 0, POINTS, found)
    return Record(path, tracks={"face_track": track})


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize(
    "framing",
    [{}, {"size": (80, 80), "crop": "pad"}, {"size": 64, "follow": Follow()}],
    ids=["whole", "padded", "following"],
)
def test_the_box_is_around_the_face_and_left_points_stay_on_the_left(record, framing, flip):
    clip = load(record, fps=16, num_frames=10, face=True, flip=flip, **framing)
    assert clip.face_found.tolist() == [n != 6 for n in clip.plan.frame_indices]
    assert not clip.face_found.all() and clip.face_boxes.dtype == torch.float32
    for frame, box, points in zip(clip.video, clip.face_boxes, clip.face_points, strict=True):
        down, across = (frame[0] > 128).nonzero().T
        edges = [across.min(), down.min(), across.max() + 1, down.max() + 1]
        np.testing.assert_allclose(box, edges, atol=1)
        np.testing.assert_allclose(
            (points[:, 0] - box[0]) / (box[2] - box[0]) * 32, SIDES, atol=0.1
        )


def test_a_following_window_swaps_the_points_without_being_asked_for_the_face(record):
    clip = load(record, num_frames=2, size=64, follow=Follow(), flip=1)
    left, right = (clip.face_points[0, NAMES.index(f"{s}_eye_outer"), 0] for s in ("left", "right"))
    assert left < right and clip.face_boxes is None


def test_a_record_without_a_face_is_named(record):
    with pytest.raises(avsync.TrackError, match="a.mp4: .*no face track.*avsync curate"):
        load(record.video, face=True)


@pytest.mark.parametrize("name", ["syncnet", "wav2lip", "latentsync"])
def test_the_lip_presets_follow_a_curated_face_and_else_crop_the_centre(record, name):
    spec = ClipSpec.preset(name, num_frames=5, mel=None)
    curated, plain = (avsync.load_clip(one, spec, seed=0) for one in (record, record.video))
    middle = spec.size[0] // 2
    assert curated.video[:, :, middle, middle].min() > 200 and curated.follow_found.all()
    unfollowed = ClipSpec.preset(name, num_frames=5, mel=None, follow=None)
    assert torch.equal(plain.video, avsync.load_clip(record, unfollowed, seed=0).video)
    assert avsync.collate([curated, plain]).follow_found.any(1).tolist() == [True, False]
    assert ClipSpec.preset(name, crop="random").follow is ClipSpec.preset(name, size=None).follow
