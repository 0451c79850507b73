"""Tracks against their video, by content."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import soundfile
from PIL import Image

import avsync
from avsync import ArrayTrack, AudioTrack, ClipSpec, DepthTrack, Record, Thresholds, VideoTrack
from fixtures.synckit.signals import render_audio, render_frame
from tests.support.auditing import Scene, film, findings_of
from tests.support.media import CASES, NTSC, heard_at, numbers, video

pytestmark = pytest.mark.slow

MUTE = ClipSpec(num_frames=8, sample_rate=None)
SCENE, OTHER = Scene(1), Scene(2)
CORRECTED, UNRELATED = ["warning track_offset"], ["error track_unrelated"]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return film(tmp_path_factory.mktemp("scene") / "scene.mp4", SCENE.video, 100)


@pytest.fixture
def with_track(scene, tmp_path):
    def record(draw, name="control", frames=100, **options):
        path = tmp_path / f"track{len(list(tmp_path.glob('track*')))}.mp4"
        return Record(scene, tracks={name: film(path, draw, frames, **options)})

    return record


def offsets(audit):
    return [dict(record.track_offsets) for record in avsync.read_manifest(audit.manifest)]


@pytest.mark.parametrize(("kind", "late"), [("edges", 1), ("depth", -3), ("mask", 5)])
def test_a_shift_is_corrected_and_a_swap_is_left_out(check, with_track, kind, late):
    own, other = getattr(SCENE, kind), getattr(OTHER, kind)
    records = [with_track(draw, kind) for draw in (own, lambda n: own(n - late), other)]
    audit = check(records, MUTE)
    assert findings_of(audit) == [[], CORRECTED, UNRELATED]
    assert list(audit)[1]["findings"][0]["measured"]["shift_frames"] == late
    assert offsets(audit) == [{}, {kind: -late / 25}]
    assert audit.table["sync_tracks"].to_pylist() == ["confirmed", "corrected", None]

    again = check(audit.manifest, MUTE)
    assert findings_of(again) == [[], []] and offsets(again) == offsets(audit)
    assert list(again.sync_hours["tracks"].values())[1:] == [0, 0]


@pytest.mark.parametrize(
    ("late", "frames", "fps"), [(2, 60, 29), (-4, 60, NTSC), (3, 63, NTSC), (10, 70, NTSC)]
)
def test_the_clean_manifest_gives_each_frame_its_own_control(check, tmp_path, late, frames, fps):
    """Paired by frame if the counts are equal, and by time if it has frames too many."""
    main = film(tmp_path / "a.mp4", lambda n: render_frame(n + 20, 160, 96), 60, NTSC)
    control = film(tmp_path / "b.mp4", lambda n: render_frame(n + 20 - late, 160, 96), frames, fps)
    audit = check([Record(main, tracks={"control": control})], MUTE)
    assert findings_of(audit) == [CORRECTED]
    spec = ClipSpec(sample_rate=None, tracks={"control": VideoTrack()})
    clip = avsync.load_clip(avsync.read_manifest(audit.manifest)[0], spec)
    assert numbers(clip.tracks["control"]) == numbers(clip.video) and len(clip.video) >= 56


def test_a_wrong_offset_of_the_users_is_undone(check, with_track):
    right = with_track(SCENE.edges)
    audit = check([Record(right.video, tracks=right.tracks, track_offsets={"control": 0.2})], MUTE)
    assert findings_of(audit) == [CORRECTED] and not any(offsets(audit)[0].values())


def test_blank_and_frozen_controls_are_errors_but_a_still_mask_is_right(check, with_track):
    black, white = (np.full((72, 128, 3), level, np.uint8) for level in (0, 255))
    wrong = [
        with_track(lambda n: black),
        with_track(lambda n: black, "mask"),
        with_track(lambda n: SCENE.edges(0)),
        with_track(lambda n: SCENE.edges(min(n, 50))),
    ]
    right = [
        with_track(lambda n: white, "mask"),
        with_track(lambda n: SCENE.mask(0), "mask"),
        with_track(lambda n: SCENE.mask(0), "region"),
        with_track(lambda n: SCENE.video(0), "background"),
        with_track(lambda n: SCENE.mask(n) * (n < 50), "mask"),
    ]
    audit = check(wrong + right, MUTE)
    assert findings_of(audit) == [UNRELATED] * 4 + [[]] * 5
    said = [line["findings"][0]["message"] for line in list(audit)[:4]]
    assert ["is blank" in text for text in said] == [True, True, False, False]
    assert "frozen from 1.9 s" in said[3] or "frozen from 2." in said[3]
    assert findings_of(check(wrong, MUTE, thresholds=Thresholds(track_motion=255))) == [[]] * 4


def test_a_control_that_stops_halfway_through_a_faint_video_is_an_error(check, tmp_path):
    main = film(tmp_path / "a.mp4", lambda n: 100 + SCENE.video(n) // 4, 100)
    tracks = {
        "right": SCENE.edges,
        "frozen": lambda n: SCENE.edges(min(n, 60)),
        "black": lambda n: SCENE.edges(n) * (n < 60),
    }
    paths = (film(tmp_path / f"{name}.mp4", draw, 100) for name, draw in tracks.items())
    audit = check([Record(main, tracks={"control": path}) for path in paths], MUTE)
    assert findings_of(audit) == [[], UNRELATED, UNRELATED]


def test_a_sparse_drawing_that_matches_nowhere_is_not_condemned(check, with_track):
    def dot(n):
        frame, (x, y) = np.zeros((72, 128, 3), np.uint8), OTHER.points(n)[0].astype(int)
        frame[y : y + 4, x : x + 4] = 255, 0, 0
        return frame

    audit = check([with_track(dot, "pose")], MUTE)
    assert findings_of(audit) == [[]] and audit.table["sync_tracks"].to_pylist() == ["not_measured"]


def test_a_dot_too_small_to_see_well_is_neither_blank_nor_frozen(check, with_track):
    def dot(n):
        frame, (x, y) = np.zeros((360, 640, 3), np.uint8), (5 * OTHER.points(n)[0]).astype(int)
        frame[y : y + 4, x : x + 4] = 0, 0, 255
        return frame

    assert findings_of(check([with_track(dot, "trajectory")], MUTE)) == [[]]


def test_a_jittery_edge_map_of_a_quiet_video_is_not_condemned(check, tmp_path):
    def quiet(n):
        frame = SCENE.video(0)
        frame[30:33, 60:63] = 100 + 6 * (n % 20)
        return frame

    def edges(n):
        return SCENE.edges(0) * (np.random.default_rng(n).random((72, 128, 1)) > 0.1)

    record = Record(
        film(tmp_path / "a.mp4", quiet), tracks={"edges": film(tmp_path / "b.mp4", edges)}
    )
    assert findings_of(check([record], MUTE)) == [[]]


def test_a_shift_that_changes_is_an_error(check, with_track):
    audit = check([with_track(lambda n: SCENE.edges(n + 3 * (n > 50)))], MUTE)
    assert findings_of(audit) == [["error track_offset"]]
    measured = next(iter(audit))["findings"][0]["measured"]
    assert (measured["first_frames"], measured["later_frames"]) == (0, -3)


def test_a_shift_between_two_frames_is_an_error_and_no_guess(check, with_track):
    audit = check([with_track(lambda n: SCENE.mask(n - 4) // 2 + SCENE.mask(n - 5) // 2)], MUTE)
    assert findings_of(audit) == [["error track_offset"]]
    assert "cannot be measured to the frame" in next(iter(audit))["findings"][0]["message"]


def test_a_long_record_is_compared_in_passages_up_to_its_end(check, tmp_path):
    def small(draw):
        return lambda n: draw(n)[::2, ::2]

    main = film(tmp_path / "a.mp4", small(SCENE.video), 380)
    jumps = film(tmp_path / "b.mp4", small(lambda n: SCENE.mask(n - 2 * (n > 300))), 380)
    records = [Record(main, tracks={"mask": jumps}, start=start) for start in (0, 12.4)]
    assert findings_of(check(records, MUTE)) == [["error track_offset"], CORRECTED]


def test_a_track_at_half_the_rate_is_shifted_by_its_own_frames(check, with_track):
    half = {"frames": 50, "fps": Fraction(25, 2)}
    records = [with_track(lambda n, by=by: SCENE.edges(2 * (n - by)), **half) for by in (0, 2)]
    assert offsets(check(records, MUTE)) == [{}, {"control": -0.16}]


@pytest.mark.parametrize("slower", ["video", "track"])
def test_the_rhythm_of_dropped_frames_does_not_decide_the_shift(check, tmp_path, slower):
    """From 24 to 16 fps, FFmpeg keeps frames 0, 2, 3, 5, 6 and so on."""

    def written(part, late=0):
        def draw(n):
            glide = (-(-3 * n // 2) if part == slower else n) - late
            picture = SCENE.video(glide) if part == "video" else SCENE.depth(glide)
            return np.roll(picture, 2 * glide, 1)

        frames, fps = (64, 16) if part == slower else (96, 24)
        return film(tmp_path / f"{part}{late}.mp4", draw, frames, fps)

    main = written("video")
    audit = check([Record(main, tracks={"depth": written("track", by)}) for by in (0, 3)], MUTE)
    assert offsets(audit) == [{}, {"depth": -0.125}]
    assert audit.table["sync_tracks"].to_pylist() == ["confirmed", "corrected"]


def test_a_segment_and_its_crop_are_what_is_compared(check, with_track):
    late = with_track(lambda n: SCENE.edges(n + 25 - 2), frames=60)
    record = Record(late.video, tracks=late.tracks, start=1, end=3.4, crop=(0, 0, 0.7, 1))
    assert offsets(check([record], MUTE)) == [{"control": -0.08}]


def test_a_shift_is_corrected_in_a_pack_unless_its_window_moves(check, with_track, tmp_path):
    late = with_track(lambda n: SCENE.edges(n - 2))
    np.save(tmp_path / "box.npy", [[30 + n / 5, 16, 70 + n / 5, 56] for n in range(100)])
    record = Record(late.video, tracks={**late.tracks, "box": tmp_path / "box.npy"})
    tracks, found = {"control": VideoTrack(), "box": ArrayTrack(holds="boxes")}, []
    for name, follow in ("fixed", None), ("moving", avsync.Follow(track="box")):
        spec = replace(MUTE, fps=25, size=(64, 64), tracks=tracks, follow=follow)
        found += findings_of(check(avsync.pack([record], tmp_path / name, spec).manifest, spec))
    assert found == [CORRECTED, ["error track_offset"]]


def test_points_boxes_depths_and_folders_of_frames(check, scene, tmp_path):
    late = range(-2, 98)
    points = np.array([SCENE.points(n) for n in late])
    np.save(tmp_path / "points.npy", points / (128, 72))
    np.save(tmp_path / "boxes.npy", np.dstack([points - 12, points + 12]))
    np.save(tmp_path / "depth.npy", [SCENE.depth(n)[..., 0] / np.float32(100) for n in late])
    (tmp_path / "mask").mkdir()
    for number, n in enumerate(late):
        Image.fromarray(SCENE.mask(n)[..., 0] // 255).save(tmp_path / f"mask/{number}.png")
    Image.fromarray(OTHER.video(0)).save(tmp_path / "ref.png")
    kinds = {
        "points": ArrayTrack(holds="points", normalized=True),
        "boxes": ArrayTrack(holds="boxes"),
        "depth": DepthTrack(),
    }
    tracks = {name: tmp_path / f"{name}.npy" for name in kinds} | {"mask": tmp_path / "mask"}
    record = Record(scene, tracks=tracks | {"ref": tmp_path / "ref.png"})
    audit = check([record], ClipSpec(num_frames=8, sample_rate=None, tracks=kinds))
    assert offsets(audit) == [dict.fromkeys(tracks, -0.08)]


def test_shapes_may_differ_by_a_tools_block_size(check, tmp_path):
    def resized(draw, size):
        return lambda n: np.asarray(Image.fromarray(draw(n)).resize(size))

    main = film(tmp_path / "a.mp4", resized(SCENE.video, (640, 360)), 10)
    records = [
        Record(
            main, tracks={"depth": film(tmp_path / f"{h}.mp4", resized(SCENE.depth, (w, h)), 10)}
        )
        for w, h in [(640, 368), (64, 64)]
    ]
    assert findings_of(check(records, MUTE, quick=True)) == [[], ["error track_aspect"]]


def test_stills_and_folders_of_frames_as_the_video(check, tmp_path):
    (tmp_path / "frames").mkdir()
    for n in range(12):
        Image.fromarray(SCENE.video(n)).save(tmp_path / f"frames/{n}.png")
    Image.fromarray(SCENE.mask(0)).save(mask := tmp_path / "mask.png")
    records = [
        Record(tmp_path / name, tracks={"mask": mask}) for name in ("frames", "frames/0.png")
    ]
    audit = check(records, ClipSpec(num_frames=8, short_clip="shorten", sample_rate=None))
    assert findings_of(audit) == [[], []] and audit.sync_hours == {}


def test_images_beside_videos_with_sound_stay_and_load_in_their_bucket(check, tmp_path):
    Image.fromarray(SCENE.video(0)).save(image := tmp_path / "a.jpg")
    spec = ClipSpec(num_frames=9, fps=25, frame_rule="4n+1", min_frames=9, reference_window=True)
    audit = check([image, video("mp4_25"), Record(image, audio=video("no_audio"))], spec)
    assert [line["status"] for line in audit] == ["ok", "ok", "error"]
    dataset = avsync.ClipDataset(audit.manifest, spec, max_replacements=0)
    loader = avsync.ClipLoader(dataset, 1, buckets=[(1, 16, 16), (9, 16, 16)])
    assert sorted(batch.video.shape[1] for batch in loader) == [1, 9]


def test_an_audio_track_is_compared_with_the_records_sound(check, tmp_path):
    seed = CASES["mp4_25"]["seed"]
    voice = render_audio(seed, 16_000, 0, 128_000)[0]
    waves = {
        "same": voice,
        "late": np.r_[np.zeros(2000), voice],
        "stem": render_audio(seed + 1, 16_000, 0, 128_000)[0],
        "short": voice[:40_000],
    }
    for name, wave in waves.items():
        soundfile.write(tmp_path / f"{name}.wav", wave, 16_000)
    records = [
        Record(video("mp4_25"), end=4, tracks={"voice": tmp_path / f"{n}.wav"}) for n in waves
    ]
    audit = check(records)
    assert findings_of(audit) == [[], CORRECTED, [], ["error track_length"]]
    spec = ClipSpec(num_frames=20, tracks={"voice": AudioTrack()})
    clip = avsync.load_clip(avsync.read_manifest(audit.manifest)[1], spec, 2)
    assert heard_at(clip.tracks["voice"], seed=seed) == pytest.approx(2, abs=1e-3)


def test_one_stretch_of_like_loudness_moves_no_sound(check, tmp_path):
    """The waveforms are unrelated, so only their loudness can match."""
    rng = np.random.default_rng(0)
    level = np.interp(np.arange(112_000) / 3200, range(36), rng.random(36) ** 2)
    one, other, third = rng.normal(0, 0.1, (3, 112_000)) * level
    wave = one[None, 1600:97_600].astype(np.float32)
    main = film(tmp_path / "a.mp4", SCENE.video, 150, audio="flac", rate=16_000, wave=wave)
    soundfile.write(late := tmp_path / "late.wav", other[:97_600], 16_000)
    soundfile.write(in_step := tmp_path / "in_step.wav", third[1600:97_600], 16_000)
    cases = (late, 2.3), (late, 3), (in_step, 2.3), (late, 6)
    tracks = check([Record(main, end=end, tracks={"voice": path}) for path, end in cases])
    outcomes = ["not_measured", "not_measured", "confirmed", "corrected"]
    assert tracks.table["sync_tracks"].to_pylist() == outcomes
    sidecars = check([Record(main, path, end=end) for path, end in cases])
    assert sidecars.table["sync_sidecar"].to_pylist() == [None, None, *outcomes[2:]]
