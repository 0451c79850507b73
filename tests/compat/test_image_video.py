"""VideoX-Fun's mixed datasets, under samplers and a collate function that act as its scripts'."""

import inspect
import json
import pickle
import random
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader

import avsync
from avsync.compat.videox_fun import ImageVideoControlDataset, ImageVideoDataset
from fixtures.synckit.signals import read_frame_number, render_frame
from tests.support.media import NTSC, numbers, write

FRAMES, CONTROL = 41, 500  # a control's frame n shows CONTROL + n
BUCKETS = pytest.mark.parametrize("bucket", [True, False], ids=["bucket", "cropped"])
SIZES = {"video_sample_size": (48, 80), "image_sample_size": (72, 120), "text_drop_ratio": 0}
CLIPS = SIZES | {"video_sample_stride": 2, "video_sample_n_frames": 9}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    for name, first, frames, fps, size in [
        ("a", 0, FRAMES, NTSC, (96, 160)),
        ("a_control", CONTROL, FRAMES, 29, (192, 320)),
        ("short", 0, 13, 25, (96, 160)),
        ("short_control", CONTROL, 13, 25, (96, 160)),
        ("square", CONTROL, FRAMES, NTSC, (96, 96)),
    ]:
        write(
            root / f"{name}.mp4", seconds=frames / fps, fps=fps, first=first, size=size, audio=None
        )
    for name, number in [("b", 100), ("b_control", CONTROL + 100), ("c", 200)]:
        Image.fromarray(render_frame(number, 320, 192)).save(root / f"{name}.png")
    for level in range(5):  # a subject is dark on its left
        subject = np.full((60, 30, 4), (40 * level, 40 * level, 40 * level, 255), np.uint8)
        subject[:, 15:, 0] = 250
        Image.fromarray(subject).save(root / f"subject{level}.png")
    lines = [" ".join(map(str, 10 * n + np.arange(19) / 100)) for n in range(11)]
    (root / "camera.TXT").write_text("\n".join(["https://example.com/video", *lines]) + "\n")
    (root / "bad.txt").write_text("\n".join(["title", lines[0], "1 2 3"]))
    return root


def video(name="a", **cells):
    control = {"control_file_path": f"{name}_control.mp4"}
    return {"file_path": f"{name}.mp4", "text": name, "type": "video"} | control | cells


def still(name="b", **cells):
    return {"file_path": f"{name}.png", "text": name, "control_file_path": "b_control.png"} | cells


def dataset(kind, root, rows, **options):
    (path := root / f"{random.getrandbits(32)}.json").write_text(json.dumps(rows))
    return kind(str(path), str(root), **CLIPS | options)


def shown(pixels):
    if isinstance(pixels, torch.Tensor):
        return numbers(((pixels + 1) * 127.5).round().to(torch.uint8))
    return [read_frame_number(frame) for frame in pixels]


def batches_by_type(data, size, root=None):
    """The scripts' samplers. With a `root` it is the bucket sampler, which also goes by shape."""
    waiting = defaultdict(list)
    for index in random.sample(range(len(data)), len(data)):
        row = data.dataset[index]
        key = {"image": "image", "video": "video"}[row.get("type", "image")]
        if root and row.get("width") is None and key == "image":
            key = key, Image.open(root / row["file_path"]).size
        waiting[key].append(index)
        if len(waiting[key]) == size:
            yield waiting.pop(key)


def collate(samples):
    """As the control scripts': one transform for all pictures, and a length of 4n+1."""
    frames = min(len(sample["pixel_values"]) for sample in samples)
    frames = (frames - 1) // 4 * 4 + 1
    size = (72, 120) if samples[0]["data_type"] == "image" else (48, 80)

    def transformed(array):
        pixels = torch.from_numpy(array).permute(0, 3, 1, 2).contiguous() / 255
        return interpolate(pixels, size, mode="bilinear", antialias=True) * 2 - 1

    batch = {key: [sample[key] for sample in samples] for key in ("text", "data_type")}
    for key in {"pixel_values", "control_pixel_values"} & samples[0].keys():
        batch[key] = torch.stack([transformed(sample[key])[:frames] for sample in samples])
    return batch


def test_arguments_keep_their_order_and_defaults():
    def listed(kind):
        return [(p.name, p.default) for p in inspect.signature(kind).parameters.values()][1:]

    shared = [
        *[("data_root", None), ("video_sample_size", 512), ("video_sample_stride", 4)],
        *[("video_sample_n_frames", 16), ("image_sample_size", 512), ("video_repeat", 0)],
        *[("text_drop_ratio", 0.1), ("enable_bucket", False), ("video_length_drop_start", 0)],
        *[("video_length_drop_end", 1), ("enable_inpaint", False), ("inpaint_mask_fill_value", 0)],
    ]
    own = (
        ("enable_camera_info", False),
        ("enable_subject_info", False),
        ("padding_subject_info", True),
    )
    assert listed(ImageVideoDataset) == [*shared, ("return_file_name", False)]
    assert listed(ImageVideoControlDataset) == [*shared, *own, ("return_file_name", False)]


@pytest.mark.parametrize("kind", [ImageVideoDataset, ImageVideoControlDataset])
@pytest.mark.parametrize(("bucket", "workers"), [(True, 0), (False, 0), (True, 1)])
def test_a_training_loop_gets_batches_of_one_type(root, kind, bucket, workers):
    rows = [video(), still(), video("missing"), still("c"), still("missing", width=5), video()]
    rows += [still(width=5), video("short" if bucket else "a")]
    data = dataset(kind, root, rows, enable_bucket=bucket)
    sampler = list(batches_by_type(data, 2, root if bucket else None))
    options = {"collate_fn": collate if bucket else None, "num_workers": workers}
    batches = list(DataLoader(data, batch_sampler=sampler, **options))
    assert (
        sorted(batch["data_type"] for batch in batches) == [["image"] * 2] * 2 + [["video"] * 2] * 2
    )
    for batch in batches:
        for n, pixels in enumerate(batch["pixel_values"]):
            seen = shown(pixels)
            if batch["data_type"][n] == "image":
                assert pixels.shape == (1, 3, 72, 120) and seen == [
                    {"b": 100, "c": 200}[batch["text"][n]]
                ]
            else:
                assert pixels.shape[1:] == (3, 48, 80) and set(np.diff(seen)) == {2}
            if kind is ImageVideoControlDataset and batch["text"][n] != "c":
                assert shown(batch["control_pixel_values"][n]) == [CONTROL + k for k in seen]
    assert data.failures.keys() == {"missing_file"} and data.failures.total() >= 2


def test_with_buckets_videos_shrink_and_stills_keep_their_size(root):
    rows = [video(), still(), video("short")]
    data = dataset(ImageVideoControlDataset, root, rows, enable_bucket=True)
    for index, shape in enumerate([(9, 72, 120, 3), (1, 192, 320, 3), (7, 72, 120, 3)]):
        sample = data[index]
        for key in ("pixel_values", "control_pixel_values"):
            assert (sample[key].shape, sample[key].dtype) == (shape, np.uint8)
        assert sample.keys() - {"pixel_values", "control_pixel_values"} == {
            *["text", "data_type", "idx", "subject_image"]
        }
        assert sample["subject_image"] is None and sample["idx"] == index
    larger = dataset(ImageVideoDataset, root, rows, enable_bucket=True, image_sample_size=512)
    assert larger[0]["pixel_values"].shape == (9, 96, 160, 3)


def test_rows_are_reordered_repeated_and_typed(root):
    rows = [video(), still(type=""), video("short", type=" Video"), still("c", type="photo")]
    data = dataset(ImageVideoDataset, root, rows, video_repeat=2)
    assert [row["text"] for row in data.dataset] == ["b", "c", "a", "short", "a", "short"]
    assert [row["type"] for row in data.dataset] == ["image"] * 2 + ["video"] * 4
    assert len(data) == data.length == 6 and data[7]["idx"] == 1 and data[-1]["text"] == "short"
    assert data.dataset[-1]["type"] == "video"
    data.dataset = data.dataset[1:3]
    data = pickle.loads(pickle.dumps(data))
    assert [data[n]["data_type"] for n in range(len(data))] == ["image", "video"]


def test_a_replacement_has_the_type_and_names_itself(root, caplog):
    rows = [still(), video(), video("b", file_path="b.png"), still("missing")]
    data = dataset(ImageVideoControlDataset, root, rows, return_file_name=True)
    assert [(data[n]["idx"], data[n]["file_name"]) for n in (2, 3)] == [(1, "a.mp4"), (0, "b.png")]
    assert "Row 3 was replaced" in caplog.text
    with pytest.raises(avsync.MissingFileError):  # the original would try for ever
        dataset(ImageVideoDataset, root, [still(), video("missing")])[1]
    with pytest.raises(avsync.InvalidRecordError, match="one frame"):
        dataset(ImageVideoDataset, root, [video(file_path="b.png")])[0]
    with pytest.raises(avsync.InvalidRecordError, match="is a video"):
        dataset(ImageVideoDataset, root, [video(type=None)])[0]


def test_a_corpus_that_is_half_missing_stops_unless_the_limit_is_raised(root):
    rows = [still(), still("missing")] * 40
    data, lenient = (dataset(ImageVideoDataset, root, rows) for _ in range(2))
    with pytest.raises(avsync.FailureBudgetError, match="missing.png"):
        list(map(data.__getitem__, range(80)))
    lenient.max_failure_rate = 0.9
    assert {lenient[n]["text"] for n in range(80)} == {"b"}


def test_clips_stay_between_the_two_shares(root):
    shares = {"video_length_drop_start": 0.25, "video_length_drop_end": 0.75}
    data = dataset(ImageVideoDataset, root, [video()], enable_bucket=True, **shares)
    seen = [number for _ in range(20) for number in shown(data[0]["pixel_values"])]
    assert (min(seen), max(seen)) == (11, 30)


def test_masks_of_stills_are_mostly_whole(root):
    options = {"enable_inpaint": True, "inpaint_mask_fill_value": -1}
    data = dataset(ImageVideoDataset, root, [still(), video()], **options)
    assert 0.55 < np.mean([bool(data[0]["mask"].all()) for _ in range(100)]) < 0.85
    sample = data[1]
    assert (sample["mask"].shape, sample["mask"].dtype) == ((9, 1, 48, 80), torch.uint8)
    hidden = torch.where(sample["mask"].bool(), -1, sample["pixel_values"])
    assert torch.equal(sample["mask_pixel_values"], hidden)
    assert sample["clip_pixel_values"].shape == (48, 80, 3)


@BUCKETS
def test_an_absent_control_is_black(root, bucket):
    rows = [
        video(control_file_path=None),
        video(control_file_path=""),
        still(control_file_path=None),
    ]
    data = dataset(ImageVideoControlDataset, root, rows, enable_bucket=bucket)
    for sample in map(data.__getitem__, range(3)):
        assert sample["control_pixel_values"].shape == sample["pixel_values"].shape
        assert (sample["control_pixel_values"] == (0 if bucket else -1)).all()
    assert not data.failures
    with pytest.raises(avsync.ManifestError, match="control_file_path"):
        dataset(ImageVideoControlDataset, root, [{"file_path": "b.png", "text": ""}])


@pytest.mark.parametrize("control", ["square.mp4", "short_control.mp4", "camera.TXT"])
def test_a_control_that_does_not_fit_is_refused(root, control):
    data = dataset(ImageVideoControlDataset, root, [video(control_file_path=control)])
    with pytest.raises(avsync.RecordError, match=control):
        data[0]


@BUCKETS
def test_camera_lines_are_stretched_over_the_video(root, bucket):
    rows = [
        video(control_file_path="camera.TXT"),
        video(),
        still(),
        video(control_file_path="bad.txt"),
    ]
    options = {"enable_camera_info": True, "enable_bucket": bucket}
    data = dataset(ImageVideoControlDataset, root, rows[:3], **options)
    posed, plain, image = (data[n] for n in range(3))
    lines = np.array(shown(posed["pixel_values"])) * 10 / (FRAMES - 1)
    np.testing.assert_allclose(
        posed["control_camera_values"], 10 * lines[:, None] + np.arange(19) / 100
    )
    for sample in (posed, plain):
        assert (sample["control_pixel_values"] == (0 if bucket else -1)).all()
    assert shown(image["control_pixel_values"]) == [CONTROL + 100]
    if bucket:
        assert plain["control_camera_values"] is None and image["control_camera_values"] is None
    else:
        cameras = torch.utils.data.default_collate([posed, plain])["control_camera_values"]
        assert cameras.shape == (2, 9, 19) and not cameras[1].any()
    with pytest.raises(avsync.TrackError, match=r"bad\.txt.*line 3"):
        dataset(ImageVideoControlDataset, root, rows[3:], **options)[0]


@BUCKETS
def test_subjects_are_shuffled_mirrored_and_padded(root, bucket):
    names = [f"subject{level}.png" for level in range(5)]
    rows = [video(object_file_path=names), still(), still(object_file_path=[str(root / names[0])])]
    data = dataset(
        ImageVideoControlDataset, root, rows, enable_subject_info=True, enable_bucket=bucket
    )
    size, orders, mirrored = (72, 120) if bucket else (48, 80), set(), set()
    for _ in range(6):
        subjects = data[0]["subject_image"]
        assert (subjects.shape, subjects.dtype) == ((4, *size, 3), np.uint8)
        assert (subjects[:, :, :20] == 255).all() and (subjects[:, :, -20:] == 255).all()
        left = subjects[:, 10, size[1] // 2 - 6].astype(int)
        orders.add(tuple(np.rint(left[:, 1] / 40)))
        mirrored |= set(left[:, 0] > 240)
    assert len(orders) > 3 and all(len(set(order)) == 4 for order in orders) and len(mirrored) == 2
    assert data.dataset[0]["object_file_path"] == names
    assert (len(data[1]["subject_image"]), len(data[2]["subject_image"])) == (0, 1)


def test_unpadded_subjects_have_a_megapixel(root):
    options = {"enable_subject_info": True, "padding_subject_info": False, "enable_bucket": True}
    rows = [video(object_file_path=["subject1.png"])]
    (subject,) = dataset(ImageVideoControlDataset, root, rows, **options)[0]["subject_image"]
    assert (subject.shape, subject.dtype) == ((1440, 736, 3), np.uint8)
    with pytest.raises(avsync.MissingFileError, match="gone"):
        dataset(ImageVideoControlDataset, root, [video(object_file_path=["gone.png"])], **options)[
            0
        ]


def test_a_csv_gives_the_same_rows(root):
    (path := root / "rows.csv").write_text(
        "file_path,text,type,control_file_path,object_file_path,width,height\n"
        'a.mp4,a,video,a_control.mp4,"[""subject0.png"", ""subject1.png""]",160,96\n'
        "b.png,b,,,subject0.png,,\n"
    )
    data = ImageVideoControlDataset(str(path), str(root), enable_subject_info=True, **CLIPS)
    assert [len(data[n]["subject_image"]) for n in (0, 1)] == [2, 1] and not data.failures
    assert int(data.dataset[0]["width"]) == 160 and data.dataset[1].get("width") is None
