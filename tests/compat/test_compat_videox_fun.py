import inspect
import json
import random
from fractions import Fraction

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import DataLoader

import avsync
from avsync.compat.videox_fun import (
    VideoAnimateDataset,
    VideoDataset,
    VideoSpeechControlDataset,
    VideoSpeechDataset,
    WebVid10M,
)
from fixtures.synckit.signals import read_frame_number, render_audio, render_frame
from tests.support.media import CASES, CORPUS, SEED, heard_at, video, write

BUCKETS = pytest.mark.parametrize("bucket", [True, False], ids=["bucket", "cropped"])
SPEECH = {"pixel_values", "text", "idx", "audio", "sample_rate", "fps", "motion_pixel_values"}
INPAINT = {"mask", "mask_pixel_values", "clip_pixel_values"}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def rows(*names, **cells):
    return [{"file_path": video(name), "text": name, **cells} for name in names]


def shown(pixels):
    """The frame numbers in either of the two layouts."""
    if isinstance(pixels, torch.Tensor):
        pixels = ((pixels.permute(0, 2, 3, 1) + 1) * 127.5).round().numpy()
    return [read_frame_number(frame.astype(np.uint8)) for frame in pixels]


def assert_pictures(pixels, bucket, frames, uncropped=(96, 160), cropped=(64, 64)):
    if bucket:
        assert type(pixels) is np.ndarray and pixels.dtype == np.uint8
        assert pixels.shape == (frames, *uncropped, 3)
    else:
        assert pixels.dtype == torch.float32 and pixels.shape == (frames, 3, *cropped)
        assert -1 <= pixels.min() < -0.7 and 0.7 < pixels.max() <= 1


def assert_in_sync(sample, case):
    times = dict(zip(case["frame_numbers"], case["frame_times"], strict=True))
    seen = np.array([times[number] for number in shown(sample["pixel_values"])])
    heard = heard_at(np.atleast_2d(sample["audio"]), sample["sample_rate"], case["seed"])
    assert heard == pytest.approx(seen[0], abs=3e-4)
    ticks = heard + np.arange(len(seen)) / sample["fps"]
    assert np.abs(seen - ticks).max() < (0.125 if case["vfr"] else 0.017)


def test_arguments_keep_their_order_and_defaults():
    def listed(kind):
        parameters = inspect.signature(kind).parameters.values()
        return ", ".join(
            p.name if p.default in (p.empty,) or p.default is False else f"{p.name} {p.default}"
            for p in parameters
            if p.kind is not p.KEYWORD_ONLY
        )

    sizes = "sample_size 256, sample_stride 4, sample_n_frames 16, enable_bucket, enable_inpaint"
    head = (
        "ann_path, data_root None, video_sample_size 512, video_sample_stride 4, "
        "video_sample_n_frames 16"
    )
    speech = (
        f"{head}, enable_bucket, enable_inpaint, inpaint_mask_fill_value 0, audio_sr 16000, "
        "text_drop_ratio 0.1, enable_motion_info, motion_frames 73, return_file_name, "
        "min_video_sample_n_frames 1, target_video_sample_fps None, video_sample_fps_tolerance "
        "0.5, audio_native_sr_resample, audio_stereo, audio_span_includes_last_frame"
    )
    assert listed(WebVid10M) == f"csv_path, video_folder, {sizes}, is_image"
    assert listed(VideoDataset) == (
        f"ann_path, data_root None, {sizes}, inpaint_mask_fill_value 0, "
        "video_length_drop_start 0.0, video_length_drop_end 1.0, text_drop_ratio 0.1"
    )
    assert listed(VideoSpeechDataset) == f"{speech}, enable_ref2va"
    assert listed(VideoSpeechControlDataset) == speech
    assert listed(VideoAnimateDataset) == (
        f"{head}, video_repeat 0, text_drop_ratio 0.1, enable_bucket, "
        "video_length_drop_start 0.1, video_length_drop_end 0.9, return_file_name"
    )


@pytest.fixture
def webvid(tmp_path):
    (tmp_path / "rows.csv").write_text("videoid,name,page_dir\nmp4_25,a barcode,1_50\n")
    return tmp_path / "rows.csv", CORPUS


@BUCKETS
def test_webvid(webvid, bucket):
    sample = WebVid10M(*webvid, 64, enable_bucket=bucket)[0]
    assert sample.keys() == {"pixel_values", "text"} and sample["text"] == "a barcode"
    assert_pictures(sample["pixel_values"], bucket, 16)
    assert set(np.diff(shown(sample["pixel_values"]))) == {4}
    image = WebVid10M(*webvid, 64, enable_bucket=bucket, is_image=True)[0]["pixel_values"]
    assert_pictures(image[None], bucket, 1)


def test_webvid_spreads_a_short_video(webvid, tmp_path):
    numbers = shown(WebVid10M(*webvid, 64, 100, 9)[0]["pixel_values"])
    assert np.abs(numbers - np.linspace(0, 199, 9)).max() <= 0.5
    for frames, expected in [(3, [0, 0, 1, 1, 2]), (1, [0] * 5)]:
        write(tmp_path / "mp4_25.mp4", seconds=frames / 25, audio=None)
        assert shown(WebVid10M(webvid[0], tmp_path, 64, 4, 5)[0]["pixel_values"]) == expected


@pytest.mark.parametrize("is_image", [False, True])
def test_webvid_inpainting_hides_with_minus_one(webvid, is_image):
    sample = WebVid10M(*webvid, 32, 1, 6, enable_inpaint=True, is_image=is_image)[0]
    assert sample.keys() == {"pixel_values", "text", "mask", "mask_pixel_values"}
    assert sample["mask"].shape == (6, 1, 32, 32)[is_image:] and sample["mask"].dtype == torch.uint8
    hidden = torch.where(sample["mask"] == 1, -1, sample["pixel_values"])
    assert torch.equal(sample["mask_pixel_values"], hidden)


@BUCKETS
def test_video_dataset(bucket):
    trim = {"video_length_drop_start": 0.25, "video_length_drop_end": 0.5}
    sample = VideoDataset(rows("mp4_25"), None, 64, enable_bucket=bucket, **trim)[0]
    assert sample.keys() == {"pixel_values", "text", "idx"} and type(sample["idx"]) is int
    assert_pictures(sample["pixel_values"], bucket, 13)  # all that 50 frames hold at stride 4
    numbers = shown(sample["pixel_values"])
    assert numbers[0] >= 50 and numbers[-1] < 100 and set(np.diff(numbers)) == {4}


def test_inpainting_kinds_fill_and_dropped_text():
    options = {"enable_inpaint": True, "inpaint_mask_fill_value": 0.25, "text_drop_ratio": 0.5}
    dataset = VideoDataset(rows("mp4_25"), None, (16, 24), 1, 9, **options)
    samples = [dataset[0] for _ in range(20)]
    assert {sample["text"] for sample in samples} == {"", "mp4_25"}
    assert len({int(sample["mask"].sum()) for sample in samples}) > 5
    for sample in samples:
        pixels, mask = sample["pixel_values"], sample["mask"]
        assert sample.keys() == {"pixel_values", "text", "idx"} | INPAINT
        assert mask.dtype == torch.uint8 and mask.shape == (9, 1, 16, 24)
        assert torch.equal(sample["mask_pixel_values"], torch.where(mask == 1, 0.25, pixels))
        first = (pixels[0].permute(1, 2, 0) + 1) * 127.5
        assert torch.allclose(sample["clip_pixel_values"], first, atol=1e-3)
    assert not INPAINT & VideoDataset(rows("mp4_25"), enable_bucket=True, **options)[0].keys()


@BUCKETS
@pytest.mark.parametrize(
    ("name", "stride", "fps"),
    [
        ("mp4_25", 2, 12.5),
        ("mp4_2997", 1, 30000 / 1001),
        ("mp4_50", 1, 25),
        ("vfr_drops", 2, 15),
        ("audio_late_mp4", 1, 25),
        ("sidecar_wav", 3, 10000 / 1001),
    ],
)
def test_speech_is_in_sync(name, stride, fps, bucket):
    items = rows(name, audio_path=CASES[name]["audio"])
    sample = VideoSpeechDataset(items, None, 64, stride, 17, enable_bucket=bucket)[0]
    assert sample.keys() == SPEECH and sample["motion_pixel_values"] is None
    assert_pictures(sample["pixel_values"], bucket, 17, uncropped=(64, 106))
    assert (sample["fps"], type(sample["fps"]), sample["sample_rate"]) == (fps, type(fps), 16_000)
    assert sample["audio"].dtype == torch.float32
    assert sample["audio"].shape == (round(16 / fps * 16_000),)
    assert_in_sync(sample, CASES[name])


def test_a_bucket_picture_is_never_enlarged():
    assert_pictures(
        VideoSpeechDataset(rows("mp4_25"), enable_bucket=True)[0]["pixel_values"], 1, 16
    )


def test_a_rate_just_over_30_keeps_its_stride(tmp_path):
    case = write(tmp_path / "a.mp4", seconds=1, fps=Fraction(61, 2))
    sample = VideoSpeechDataset([{"file_path": case["video"]}], None, 64, 1)[0]
    assert sample["fps"] == 30
    assert_in_sync(sample, case)


def test_the_gate_stereo_and_the_torchaudio_route():
    pytest.importorskip("torchaudio")
    dataset = VideoSpeechDataset(
        rows("mp4_25", "mp4_23976"),
        video_sample_size=64,
        video_sample_stride=1,
        audio_sr=32_000,
        target_video_sample_fps=24,
        audio_native_sr_resample=True,
        audio_stereo=True,
        audio_span_includes_last_frame=True,
    )
    sample = dataset[0]
    assert (sample["idx"], sample["fps"], sample["audio"].shape) == (1, 24, (2, 21_333))
    assert dataset.failures == {"frame_rate": 1} and dataset.spec.resampler == "torchaudio"
    assert_in_sync(sample, CASES["mp4_23976"])


@pytest.mark.parametrize(("whole_span", "needed"), [(False, 0.64), (True, 0.8)])
def test_audio_up_to_one_period_short_is_padded(tmp_path, whole_span, needed):
    write(tmp_path / "a.mp4", seconds=17 / 25, audio=None)

    def load(seconds):
        wave = render_audio(SEED, 16_000, 0, round(seconds * 16_000))
        soundfile.write(tmp_path / "a.wav", wave.T, 16_000, "FLOAT")
        items = [{"file_path": "a.mp4", "audio_path": "a.wav"}]
        options = {"audio_span_includes_last_frame": whole_span}
        return VideoSpeechDataset(items, tmp_path, 64, 4, 5, **options)[0]["audio"]

    audio = load(needed - 0.15)
    assert len(audio) == round(needed * 16_000)
    assert not audio[-2400:].any() and audio[-2410:-2400].all()
    with pytest.raises(avsync.ShortAudioError, match="a.wav"):
        load(needed - 0.17)


def test_a_short_video_gives_fewer_frames_down_to_the_minimum():
    sample = VideoSpeechDataset(rows("mp4_25"), None, 64, 4, 81)[0]
    assert (len(sample["pixel_values"]), len(sample["audio"])) == (50, 49 * 2560)
    with pytest.raises(avsync.ShortClipError):
        VideoSpeechDataset(rows("mp4_25"), None, 64, 4, 81, min_video_sample_n_frames=51)[0]


@BUCKETS
def test_motion_frames_and_their_exact_fill(bucket):
    options = {"enable_bucket": bucket, "enable_motion_info": True, "motion_frames": 30}
    sample = VideoSpeechDataset(rows("mp4_25"), None, 64, 8, 5, **options)[0]
    first, motion = shown(sample["pixel_values"])[0], sample["motion_pixel_values"]
    real = first // 8
    assert motion.dtype == (np.float32 if bucket else torch.float32) and 0 < real < 30
    assert motion.shape == (30, *sample["pixel_values"].shape[1:])
    assert (motion[:-real] == (127.5 if bucket else 0)).all()
    assert shown(motion[-real:]) == list(range(first % 8, first, 8))


def test_speech_inpainting_hides_all_but_the_first_frame():
    sample = VideoSpeechDataset(rows("mp4_25"), None, 32, enable_inpaint=True)[0]
    assert sample.keys() == SPEECH | INPAINT
    assert not sample["mask"][0].any() and sample["mask"][1:].all()
    assert not sample["mask_pixel_values"][1:].any()


def test_every_field_belongs_to_the_row_really_loaded(tmp_path):
    Image.new("RGB", (8, 6), "red").save(tmp_path / "red.png")
    items = rows("no_audio", references=[{"type": "image", "path": "lost.png"}])
    items += rows("mp4_50", references=[{"type": "image", "path": "red.png"}])
    options = {"return_file_name": True, "enable_ref2va": True, "text_drop_ratio": 0}
    sample = VideoSpeechDataset(items, tmp_path, 64, **options)[0]
    assert sample.keys() == SPEECH | {"file_name", "references"}
    assert (sample["idx"], sample["text"], sample["file_name"]) == (1, "mp4_50", "mp4_50.mp4")
    assert [reference.video.shape for reference in sample["references"]] == [(1, 3, 6, 8)]
    assert sample["references"][0].kind == "image"
    assert_in_sync(sample, CASES["mp4_50"])
    built = VideoSpeechDataset(items, tmp_path, 64, **options, reference_factory=lambda r: r.path)
    assert built[0]["references"] == [str(tmp_path / "red.png")]
    assert VideoSpeechDataset(rows("mp4_25"), None, 64, **options)[0]["references"] is None


def test_a_row_whose_reference_factory_fails_is_replaced_and_counted(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "there.png")
    items = [
        *rows("mp4_25", references=[{"type": "image", "path": "lost.png"}]),
        *rows("mp4_50", references=[{"type": "image", "path": "there.png"}]),
    ]
    options = {"enable_ref2va": True, "reference_factory": lambda r: Image.open(r.path).size}
    dataset = VideoSpeechDataset(items, tmp_path, 32, 1, 2, **options)
    sample = dataset[0]
    assert (sample["idx"], sample["references"]) == (1, [(8, 6)])
    assert dataset.failures == {"invalid_record": 1}
    with pytest.raises(avsync.InvalidRecordError, match="lost.png.*reference_factory raised"):
        VideoSpeechDataset(items[:1], tmp_path, 32, 1, 2, **options)[0]


@pytest.mark.parametrize(
    "odd", [{"file_path": None}, {"file_path": ""}, {"text": ["a", "b"]}, {"references": "x"}]
)
def test_one_odd_row_does_not_refuse_the_manifest(tmp_path, odd):
    (good,) = rows("mp4_25")
    (tmp_path / "rows.json").write_text(json.dumps([good | odd, good]))
    dataset = VideoSpeechDataset(tmp_path / "rows.json", None, 32, 1, 2, enable_ref2va=True)
    assert [row["type"] for row in dataset.dataset] == ["video"] * 2
    assert (dataset[0]["idx"], dataset.failures) == (1, {"invalid_record": 1})


def test_one_odd_webvid_row_does_not_refuse_the_manifest(webvid):
    webvid[0].write_text(webvid[0].read_text() + ",no id,1_50\n")
    assert WebVid10M(*webvid, 32, 1, 2)[1]["text"] == "a barcode"


def test_with_buckets_speech_shrinks_to_the_larger_number_and_animate_to_the_smaller(animate):
    speech = VideoSpeechDataset(rows("mp4_25"), None, (48, 64), 1, 2, enable_bucket=True)
    moving = VideoAnimateDataset(*animate, (48, 64), 1, 2, enable_bucket=True)
    assert [one[0]["pixel_values"].shape[1] for one in (speech, moving)] == [64, 48]


def test_side_videos_with_the_main_videos_frame_count_are_paired_by_frame(tmp_path):
    main = write(tmp_path / "main.mp4", seconds=3, fps=Fraction(30))
    side = write(tmp_path / "side.mp4", seconds=3.6, fps=Fraction(25), audio=None)["video"]
    parts = ("control", "face", "background")
    row = {f"{part}_file_path": side for part in (*parts, "mask", "ref")}
    items = [row | {"file_path": main["video"]}]
    speech = VideoSpeechControlDataset(items, None, 64, enable_bucket=True)[0]
    assert shown(speech["control_pixel_values"]) == shown(speech["pixel_values"])
    moving = VideoAnimateDataset(items, None, 64, enable_bucket=True)[0]
    for pictures in (*(moving[f"{p}_pixel_values"] for p in parts), moving["mask"].repeat(3, -1)):
        assert shown(pictures) == shown(moving["pixel_values"])


@BUCKETS
def test_an_animate_mask_is_its_files_first_channel(tmp_path, bucket):
    Image.new("RGB", (160, 96), "red").save(tmp_path / "red.png")
    items = rows("mp4_25", mask_file_path="red.png", ref_file_path="red.png")
    mask = VideoAnimateDataset(items, tmp_path, 32, 1, 2, enable_bucket=bucket)[0]["mask"]
    assert mask.min() >= (253 if bucket else 0.99)


def test_retries_end():
    with pytest.raises(avsync.MissingFileError, match="100 other records were tried"):
        VideoDataset([{"file_path": f"{n}.mp4"} for n in range(200)])[0]


@BUCKETS
def test_a_control_video_at_another_rate_follows_time(bucket):
    items = rows("mp4_25", control_file_path=video("mp4_50"))
    sample = VideoSpeechControlDataset(items, None, 64, enable_bucket=bucket)[0]
    assert sample.keys() == SPEECH | {"control_pixel_values"}
    assert_pictures(sample["control_pixel_values"], bucket, 16, uncropped=(64, 106))
    assert shown(sample["control_pixel_values"]) == [2 * n for n in shown(sample["pixel_values"])]
    assert_in_sync(sample, CASES["mp4_25"])


@pytest.fixture(scope="module")
def animate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("animate")
    write(folder / "face.mp4", seconds=8, size=(48, 48), audio=None)
    Image.fromarray(render_frame(7, 200, 120)).save(folder / "still.png")
    bare = {"ref_file_path": "still.png", "control_file_path": None, "face_file_path": None}
    sides = {"control_file_path": video("mp4_50"), "face_file_path": "face.mp4"}
    sides |= {"background_file_path": "still.png", "mask_file_path": video("mp4_25")}
    (folder / "rows.json").write_text(
        json.dumps(rows("mp4_25", **bare | sides) + rows("mp4_25", **bare))
    )
    return folder / "rows.json", folder


@BUCKETS
def test_animate(animate, bucket):
    sample = VideoAnimateDataset(*animate, 64, enable_bucket=bucket, return_file_name=True)[0]
    parts = ("control", "face", "background", "ref", "clip")
    others = {"pixel_values", "mask", "text", "idx", "data_type", "file_name"}
    assert sample.keys() == {f"{part}_pixel_values" for part in parts} | others
    numbers = shown(sample["pixel_values"])
    assert numbers[0] >= 20 and numbers[-1] < 180 and sample["data_type"] == "video"
    for key in ("pixel_values", "control_pixel_values", "background_pixel_values"):
        assert_pictures(sample[key], bucket, 16, uncropped=(64, 106))
    assert_pictures(sample["face_pixel_values"], bucket, 16, uncropped=(48, 48))
    assert_pictures(sample["ref_pixel_values"][None], bucket, 1, uncropped=(120, 200))
    assert (sample["clip_pixel_values"] == sample["ref_pixel_values"]).all()
    assert shown(sample["control_pixel_values"]) == [2 * n for n in numbers]
    assert shown(sample["face_pixel_values"]) == numbers
    assert shown(sample["background_pixel_values"]) == [7] * 16
    mask = sample["mask"]
    assert mask.shape == ((16, 64, 106, 1) if bucket else (16, 1, 64, 64))
    assert mask.dtype == (np.uint8 if bucket else torch.float32)
    assert shown(mask.repeat(3, -1) if bucket else mask.repeat(1, 3, 1, 1) * 2 - 1) == numbers


@BUCKETS
def test_animate_fills_what_a_row_lacks(animate, bucket):
    sample = VideoAnimateDataset(*animate, 64, enable_bucket=bucket)[1]
    for key in ("control_pixel_values", "face_pixel_values", "background_pixel_values"):
        assert sample[key].shape == sample["pixel_values"].shape
        assert (sample[key] == (127.5 if bucket and "background" in key else 0)).all()
    assert (sample["mask"] == (255 if bucket else 1)).all()


def test_repeated_rows_stay_in_step_with_the_indices(animate):
    still = {"file_path": "still.png", "text": "still", "type": "image"}
    items = [row | {"ref_file_path": "still.png"} for row in [*rows("mp4_25"), still]]
    dataset = VideoAnimateDataset(items, animate[1], 32, video_repeat=2, text_drop_ratio=0)
    assert [row["type"] for row in dataset.dataset] == ["image", "video", "video"]
    samples = [dataset[n] for n in range(len(dataset))]
    assert [sample["text"] for sample in samples] == [row["text"] for row in dataset.dataset]
    assert [len(sample["pixel_values"]) for sample in samples] == [1, 16, 16]


def test_rows_are_read_as_the_originals_read_them(tmp_path, monkeypatch):
    row = {"file_path": "mp4_25.mp4", "text": "a", "caption": "b", "start": 60, "width": 160}
    (tmp_path / "rows.json").write_text(json.dumps([row]))
    monkeypatch.chdir(CORPUS)
    dataset = VideoDataset(tmp_path / "rows.json", text_drop_ratio=-1)
    assert list(dataset.dataset) == [row | {"type": "video"}]
    assert dataset[0]["text"] == "a"


@pytest.mark.parametrize(("context", "workers"), [("fork", 2), ("spawn", 1)])
@pytest.mark.slow
def test_pythons_random_decides_and_workers_count_failures(context, workers):
    dataset = VideoDataset(rows("mp4_25", "not_media"), None, 64, 1, 2)

    def starts(seed):
        random.seed(seed)
        return [shown(dataset[0]["pixel_values"])[0] for _ in range(3)]

    assert starts(1) == starts(1) != starts(2) and len(set(starts(1))) > 1
    options = {"num_workers": workers, "multiprocessing_context": context}
    batches = list(DataLoader(dataset, sampler=[1, 1, 0, 1], **options))
    assert [int(batch["idx"]) for batch in batches] == [0] * 4
    assert dataset.failures == {"not_media": 3}
