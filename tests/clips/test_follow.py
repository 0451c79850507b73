"""A window that follows a barcode as it wanders over a larger picture."""

import json
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image

import avsync
from avsync import ArrayTrack, Follow, MaskTrack, Record, VideoTrack
from avsync.framing.face_track import encode_face_track
from avsync.packing.job import PackJob
from fixtures.synckit.signals import render_frame
from tests.support.media import heard_at, load, numbers, write

FRAMES, CARD, SIZE = 50, (96, 160), (240, 400)
BOX = {"box": ArrayTrack(rate=25, holds="boxes")}
EXACT = Follow(scale=96 / 160)  # the window is the card
SPEC = {"size": CARD, "follow": EXACT, "tracks": BOX, "num_frames": 10}
BOXES = np.array([[20 + 4 * n, 10 + 2 * n, 180 + 4 * n, 106 + 2 * n] for n in range(FRAMES)], float)


def scene(n, card=None):
    picture = np.full((*SIZE, 3), 0 if card is not None else 90, np.uint8)
    left, top, right, bottom = BOXES[n].astype(int)
    picture[top:bottom, left:right] = render_frame(n, 160, 96) if card is None else card
    return picture


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("follow")
    write(folder / "a.mp4", seconds=2, draw=scene)
    write(
        folder / "large.mp4",
        seconds=2,
        draw=lambda n: scene(n).repeat(2, 0).repeat(2, 1),
        audio=None,
    )
    write(folder / "mask.mp4", seconds=2, draw=lambda n: scene(n, 255)[::2, ::2], audio=None)
    return folder


@pytest.fixture
def record(folder, tmp_path):
    def make(boxes=BOXES, tracks=(), **fields):
        np.save(tmp_path / "box.npy", boxes)
        return Record(
            folder / "a.mp4", tracks={"box": tmp_path / "box.npy", **dict(tracks)}, **fields
        )

    return make


def test_every_part_stays_on_the_clock_and_in_the_window(record, folder):
    sources = {"control": folder / "large.mp4", "mask": folder / "mask.mp4"}
    tracks = BOX | {"control": VideoTrack(), "mask": MaskTrack()}
    extras = {"tracks": tracks, "motion_frames": 8, "reference_window": True}
    clip = load(record(tracks=sources), 0.2, **SPEC | extras)
    assert numbers(clip.video) == numbers(clip.tracks["control"]) == list(range(5, 15))
    assert numbers(clip.motion[3:]) == list(range(5)) and not clip.motion[:3].any()
    reference = numbers(clip.reference_window)
    assert reference == list(range(reference[0], reference[0] + 10)) and reference[0] >= 15
    assert heard_at(clip.audio) == pytest.approx(0.2, abs=1e-4)
    assert clip.tracks["mask"][:, :, 2:-2, 2:-2].min() > 200
    np.testing.assert_allclose(clip.tracks["box"], [[0, 0, 160, 96]] * 10, atol=0.01)
    np.testing.assert_allclose(clip.follow_transforms[:, :, 2], BOXES[5:15, :2], atol=0.01)
    assert clip.follow_found.all() and clip.follow_inside.all()


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize(("size", "scale"), [((64, 64), 0.5), ((200, 100), 0.3), (48, 0.6)])
def test_pixels_are_where_the_transform_says(record, size, scale, flip):
    clip = load(record(), 1, **SPEC | {"size": size, "follow": Follow(scale=scale), "flip": flip})
    whole = load(record(), 1, num_frames=10).video
    height, width = clip.video.shape[2:]
    for frame, source, matrix in zip(clip.video, whole, clip.follow_transforms, strict=True):
        assert abs(matrix[0, 0]) * min(height, width) == pytest.approx(160 * scale, abs=0.01)
        picture = Image.fromarray(source[1].numpy())
        wanted = picture.transform(
            (width, height), Image.AFFINE, matrix.ravel().tolist(), Image.BILINEAR
        )
        assert np.abs(np.asarray(wanted, int) - frame[1].numpy()).mean() < 9


def test_smoothing_removes_shake_and_a_frame_has_one_window_in_every_clip(record):
    shaky = record(BOXES + np.tile(np.random.default_rng(0).normal(0, 2, (FRAMES, 2)), 2))

    def corners(start, smoothing):
        spec = SPEC | {"follow": Follow(smoothing=smoothing), "num_frames": 30}
        return load(shaky, start, **spec).follow_transforms[:, :, 2].numpy()

    def shake(places):
        return np.sqrt(np.mean(np.diff(places, 2, axis=0) ** 2))

    assert shake(corners(0, 0.1)) < 0.3 < 3 < shake(corners(0, 0))
    np.testing.assert_allclose(corners(0, 0.1)[10:], corners(0.4, 0.1)[:20], atol=1e-3)


def test_smoothing_stops_at_the_segments_edges(record):
    jumping = np.where(np.arange(FRAMES)[:, None] < 25, BOXES, 0.5 * BOXES)
    assert numbers(load(record(jumping, end=1), 0.6, **SPEC).video) == list(range(15, 25))


def test_a_lost_target_is_bridged_and_marked(record):
    boxes = BOXES.copy()
    boxes[3:5], boxes[7] = np.nan, 0
    clip = load(record(boxes), **SPEC)
    assert numbers(clip.video) == list(range(10))
    assert np.flatnonzero(~clip.follow_found).tolist() == [3, 4, 7]
    with pytest.raises(avsync.TrackError, match="box.npy: .*the target is not seen"):
        load(record(np.full_like(BOXES, np.nan)), **SPEC)


@pytest.mark.parametrize(("crop", "scale"), [(None, 1.0), ((0.1, 0, 1, 1), 0.6)])
def test_what_lies_beyond_the_picture_is_black_and_marked(record, crop, scale):
    clip = load(record(crop=crop), **SPEC | {"follow": Follow(scale=scale), "num_frames": 25})
    assert not clip.follow_inside[0] and clip.follow_inside[-1]
    assert not clip.video[0, :, :, :10].any() and clip.video[-1, :, :, :10].any()


def test_a_shift_moves_the_window_by_box_sizes_and_is_mirrored_with_the_picture(record):
    follow = Follow(scale=96 / 160, shift=(0.1, 0.25))
    for flip, left in [(0, -16), (1, 16)]:
        clip = load(record(), 0.4, **SPEC | {"follow": follow, "flip": flip})
        wanted = [[left, -40, left + 160, 56]] * 10
        np.testing.assert_allclose(clip.tracks["box"], wanted, atol=0.01)


@pytest.mark.parametrize("crop", [None, (0.1, 0.2, 1, 0.9)])
@pytest.mark.parametrize("scale", [1, 3.5])
def test_a_window_that_stays_inside_shows_no_black(record, crop, scale):
    follow = Follow(scale=scale, shift=(0, 0.5), inside=True)
    clip = load(record(crop=crop), **SPEC | {"follow": follow, "size": 64, "num_frames": 50})
    assert clip.follow_inside.all() and clip.video.flatten(2).max(2).values.all()
    side = min(160 * scale, 168 if crop else 240)
    np.testing.assert_allclose(clip.follow_transforms[:, 0, 0] * 64, side, atol=0.01)
    assert clip.video[:, :, [0, -1]].float().mean((1, 2, 3)).min() > 30


def test_levelling_turns_a_tilted_card_upright(tmp_path):
    def tilted(n):
        sheet = Image.new("RGB", (300, 300))
        sheet.paste(Image.fromarray(render_frame(n, 160, 96)), (70, 102))
        return np.asarray(sheet.rotate(-20, Image.BICUBIC))

    write(tmp_path / "a.mp4", seconds=1, draw=tilted)
    reach = 80 * np.array([np.cos(np.radians(20)), np.sin(np.radians(20))])
    np.save(tmp_path / "eyes.npy", np.tile([150 - reach, 150 + reach], (25, 1, 1)))
    follow = Follow(track="eyes", scale=96 / (2 * reach[0]), level=True)
    tracks = {"eyes": ArrayTrack(align="frame", holds="points")}
    record = Record(tmp_path / "a.mp4", tracks={"eyes": tmp_path / "eyes.npy"})
    clip = load(record, size=CARD, follow=follow, tracks=tracks)
    assert numbers(clip.video) == list(range(25))
    np.testing.assert_allclose(clip.tracks["eyes"][0], [[0, 48], [160, 48]], atol=0.01)


def face_track(first=0):
    points = np.broadcast_to(BOXES[first:, None, :2] + 30, (FRAMES - first, 16, 2))
    times = np.arange(first, FRAMES) / 25
    return encode_face_track(times, BOXES[first:], times * 0, points, times >= 0)


def test_a_curated_face_is_followed_by_default(folder):
    record = Record(folder / "a.mp4", start=1, tracks={"face_track": face_track(25)})
    clip = load(record, size=CARD, follow=EXACT, fps=Fraction(25, 2))
    assert numbers(clip.video) == list(range(25, 50, 2))
    np.testing.assert_allclose(clip.face_points, np.full((13, 16, 2), 30), atol=0.01)
    batch = avsync.collate([clip, clip])
    assert batch.follow_transforms.shape == (2, 13, 2, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no 'box' to follow.*avsync curate"),
        (b"junk", "not a face track"),
        (face_track()[:-80], "cut off"),
        (face_track()[:256] + b"\x02" + face_track()[257:], "newer avsync"),
    ],
    ids=["absent", "junk", "cut", "newer"],
)
def test_a_missing_or_damaged_face_track_is_named(folder, content, cause):
    with pytest.raises(avsync.TrackError, match=cause):
        load(Record(folder / "a.mp4", tracks={"face_track": content}), size=CARD, follow=Follow())


@pytest.mark.parametrize(
    "spec",
    [
        {"size": None},
        {"crop": "random"},
        {"follow": Follow(track="other")},
        {"follow": Follow(level=True)},
        {"tracks": {"box": ArrayTrack(rate=25)}},
    ],
    ids=str,
)
def test_a_spec_that_cannot_follow_is_refused(spec):
    with pytest.raises(avsync.SpecError):
        avsync.ClipSpec(**SPEC | spec)


def test_a_following_spec_survives_json():
    spec = avsync.ClipSpec.preset("wav2lip", follow=Follow(level=True))
    assert avsync.ClipSpec.from_json(spec.to_json()) == spec


def pack_of(record, folder, **spec):
    job = PackJob(avsync.ClipSpec(**spec), folder, 12, False)
    files = json.loads(job.run(record, "abc")["files"])
    tracks = {name[7:]: folder / file for name, file in files.items() if name != "video"}
    return Record(folder / files["video"], tracks=tracks)


def test_a_pack_bakes_the_window_in_and_loads_under_the_same_spec(record, folder, tmp_path):
    boxes = BOXES.copy()
    boxes[28] = np.nan
    source = record(boxes, {"control": folder / "large.mp4"}, start=1)
    spec = SPEC | {"tracks": BOX | {"control": VideoTrack()}, "flip": 1}
    packed = pack_of(source, tmp_path / "packed", **spec)
    before, after = load(source, **spec), load(packed, **spec)
    assert numbers(after.video.flip(-1)) == list(range(25, 35))
    assert numbers(after.tracks["control"].flip(-1)) == list(range(25, 35))
    assert heard_at(after.audio) == pytest.approx(1, abs=1e-4)
    assert after.follow_found.tolist() == [n != 3 for n in range(10)]
    torch.testing.assert_close(after.follow_transforms, before.follow_transforms, atol=0.01, rtol=0)
    torch.testing.assert_close(after.tracks["box"], before.tracks["box"], equal_nan=True)
    assert numbers(load(packed).video) == list(range(25, 50))
    assert load(packed, size=CARD, follow=Follow(required=False)).follow_found.any()
    with pytest.raises(avsync.TrackError, match="made with Follow.scale=0.6"):
        load(packed, **spec | {"follow": Follow()})


def test_a_pack_without_following_keeps_the_face_track(folder, tmp_path):
    record = Record(folder / "a.mp4", start=1, tracks={"face_track": face_track(25)})
    clip = load(pack_of(record, tmp_path, size=480), size=CARD, follow=EXACT)
    assert numbers(clip.video) == list(range(25, 50))
    baked = pack_of(record, tmp_path / "baked", size=CARD, follow=EXACT)
    assert set(baked.tracks) == {"baked_windows", "face_track"}
    np.testing.assert_allclose(load(baked, size=(48, 80), follow=EXACT).face_points, 15, atol=0.02)
