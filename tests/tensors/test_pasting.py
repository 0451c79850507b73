"""`paste_back` on a barcode that wanders over a grey picture."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import avsync
from avsync import ArrayTrack, ClipSpec, Follow, Record, paste_back
from fixtures.synckit.signals import render_frame
from tests.support.media import NTSC, load, npy, numbers, write

FRAMES, CARD, SIZE, GREY = 30, (96, 160), (240, 400), 200
BOXES = np.array([[200 + n, 50 + 2 * n, 360 + n, 146 + 2 * n] for n in range(FRAMES)], float)
BARS = (0, 40 / 240, 1, 220 / 240)
TRACKS = {"box": ArrayTrack(align="frame", holds="boxes")}
FACE = {"size": CARD, "follow": Follow(scale=0.6, smoothing=0), "tracks": TRACKS, "num_frames": 4}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    def scene(n):
        picture = np.full((*SIZE, 3), GREY, np.uint8)
        left, top, right, bottom = BOXES[n].astype(int)
        picture[top:bottom, left:right] = render_frame(n, 160, 96)
        return picture

    path = tmp_path_factory.mktemp("pasting") / "a.mp4"
    write(path, seconds=FRAMES / NTSC, fps=NTSC, draw=scene)
    return Record(path, tracks={"box": npy(BOXES)})


def blanked(clip):
    return replace(clip, video=torch.zeros_like(clip.video))


def difference(one, other):
    return (one.float() - other.float()).abs()


@pytest.mark.parametrize("face_flip", [0, 1])
@pytest.mark.parametrize(
    "whole_spec",
    [{}, {"size": 90}, {"size": (300, 300), "crop": "pad"}, {"flip": 1}, {"size": (360, 360)}],
    ids=str,
)
def test_faces_land_on_their_place_under_any_crop(record, whole_spec, face_flip):
    curated = replace(record, crop=BARS)
    face, whole = load(curated, **FACE, flip=face_flip), load(curated, num_frames=4, **whole_spec)
    white = torch.full_like(face.video, 255)
    covered = paste_back(blanked(whole), white, face, feather=0) > 0
    for frame, box in zip(covered, whole.plan.geometry.map_boxes(BOXES[:4]), strict=True):
        rows, columns = torch.nonzero(frame[0]).T
        found = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert found == pytest.approx(box.clip(0, frame.shape[2]), abs=0.51)
    assert difference(paste_back(whole, face.video, face, feather=0), whole.video).mean() < 1.5


def test_a_static_crop_is_pasted_back_without_its_padding(record):
    face, whole = (
        load(record, num_frames=2, size=(400, 400), crop="pad"),
        load(record, num_frames=2),
    )
    assert numbers(paste_back(blanked(whole), face.video, face)[:, :, 50:146, 200:360])[0] == 0
    assert difference(paste_back(whole, face.video, face, feather=0), whole.video).max() <= 2


@pytest.mark.parametrize("side", [24, 100, 400])
@pytest.mark.parametrize("level", [False, True])
@pytest.mark.parametrize("crop", [None, BARS])
def test_no_dark_line_where_the_window_passes_the_edge(record, side, level, crop):
    points = npy(np.tile([[3.3, 20.6], [60.1, 45.2]], (FRAMES, 1, 1)))
    cornered = replace(record, crop=crop, tracks={"box": points})
    tracks = {"box": ArrayTrack(align="frame", holds="points")}
    face = load(
        cornered, num_frames=2, size=side, follow=Follow(scale=2.1, level=level), tracks=tracks
    )
    whole = load(record, num_frames=2)
    assert not face.follow_inside.any() and not face.video.all()
    assert difference(paste_back(whole, face.video, face, feather=0), whole.video).max() <= 2
    if crop is None:
        pasted = paste_back(whole.video, face.video, face.follow_transforms, feather=0)
        assert difference(pasted, whole.video).max() <= 2


def test_half_precision_moves_nothing(record):
    face, whole = load(record, **FACE), load(record, num_frames=4)
    inverted = 255 - face.video
    expected = paste_back(whole, inverted, face)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            of_clips = paste_back(whole, inverted, face)
            of_tensors = paste_back(whole.video, inverted, face.follow_transforms)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(of_clips, expected) and difference(of_tensors, expected).max() <= 1
    floats = -face.as_float(dtype=torch.bfloat16)
    assert difference(paste_back(whole, floats, face, range=(-1, 1)), expected).max() <= 1
    with pytest.raises(avsync.SpecError, match="rounded"):
        paste_back(whole.video, inverted, face.follow_transforms.bfloat16())


def test_the_mask_may_be_on_another_device(record):
    face, whole = load(record, **FACE), load(record, num_frames=4)
    elsewhere = replace(whole, video=whole.video.to("meta"))
    pasted = paste_back(elsewhere, face.video.to("meta"), face, mask=torch.ones(CARD, dtype=bool))
    assert (pasted.device.type, pasted.shape) == ("meta", whole.video.shape)


def test_frames_of_another_sweep_are_refused(record):
    def first_window(source, **spec):
        with avsync.open(source, ClipSpec(**spec | {"num_frames": 8, "fps": 25})) as opened:
            return opened.read(list(opened.sweep())[1])

    segment = replace(record, start=1 / NTSC)
    face = first_window(segment, **FACE)
    with pytest.raises(avsync.SyncError, match="not from the source frames"):
        paste_back(first_window(record), face.video, face)
    pasted = paste_back(blanked(first_window(segment)), face.video, face, feather=0)
    for frame, n in zip(pasted, face.plan.frame_indices, strict=True):
        left, top, right, bottom = BOXES[n].astype(int)
        assert numbers(frame[None, :, top:bottom, left:right]) == [n]


def test_a_batch_is_pasted_clip_by_clip(record):
    faces = [load(record, start, **FACE | {"num_frames": n}) for start, n in [(0, 4), (0.5, 2)]]
    wholes = [load(record, start, num_frames=n) for start, n in [(0, 4), (0.5, 2)]]
    batch = avsync.collate(faces)
    pasted = paste_back(avsync.collate(wholes), 255 - batch.video, batch)
    for row, whole, face in zip(pasted, wholes, faces, strict=True):
        assert torch.equal(row[: len(face.video)], paste_back(whole, 255 - face.video, face))
    assert not pasted[1, 2:].any()


def test_gradients_reach_the_faces(record):
    face, whole = load(record, **FACE), load(record, num_frames=4)
    faces = face.as_float().requires_grad_()
    paste_back(replace(whole, video=whole.as_float()), faces, face).sum().backward()
    assert faces.grad[:, :, 48, 80].allclose(torch.ones(()), atol=1e-3)


def test_what_does_not_go_together_is_refused(record, tmp_path):
    face, whole = load(record, **FACE), load(record, num_frames=4)
    write(tmp_path / "other.mp4", seconds=0.5, fps=NTSC)
    halved = replace(whole, video=whole.video[..., ::2, ::2])
    for arguments, options, message in [
        ((whole.video, face.video, face), {}, "two clips"),
        ((whole, face.video[:3], face), {}, "its shape"),
        ((whole, face.as_float(), face), {}, "range="),
        ((whole, face.video, face), {"mask": torch.ones(5, 5)}, "broadcast"),
        ((halved, face.video, face), {}, "not in a transform"),
        ((load(record, num_frames=5), face.video, face), {}, "same number of frames"),
        ((load(tmp_path / "other.mp4", num_frames=4), face.video, face), {}, "same file"),
    ]:
        with pytest.raises(avsync.AVSyncError, match=message):
            paste_back(*arguments, **options)


def test_faces_of_another_file_with_the_same_size_and_times_are_refused(record, tmp_path):
    face, content = load(record, **FACE), Path(record.video).read_bytes()
    (tmp_path / "a.mp4").write_bytes(content)
    (tmp_path / "link.mp4").symlink_to(record.video)
    with pytest.raises(avsync.SyncError, match="from the same file"):
        paste_back(load(tmp_path / "a.mp4", num_frames=4), face.video, face)
    for same in (tmp_path / "link.mp4", content):
        assert paste_back(load(same, num_frames=4), face.video, face).shape == (4, 3, *SIZE)
