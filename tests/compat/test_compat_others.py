"""The Meissonic and PyraTok adapters."""

import copy
import io
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import avsync
from avsync.compat import meissonic
from avsync.compat.pyratok import (
    DataConfig,
    PyraTokLanguageDataset,
    build_train_dataloader,
    load_video_as_cthw,
    pyratok_collate_fn,
)
from fixtures.synckit.signals import render_frame
from tests.support.hub import letters, pretrained
from tests.support.media import CORPUS, numbers, video, write

SMALL = {"num_frames": 4, "height": 48, "width": 80}


def shown(clip, low=0):
    """The frame numbers in float [3, T, H, W]."""
    return numbers(((clip.transpose(0, 1) - low) / (1 - low) * 255).round().byte())


def said(ids):
    return "".join(chr(code) for code in ids.tolist() if code)


def encoded(pixels, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", **options)
    return buffer.getvalue()


@pytest.fixture
def openvid(tmp_path):
    (tmp_path / "rows.csv").write_text("video,caption\nmp4_25.mp4,good\nnot_media.mp4,bad\n")
    return tmp_path / "rows.csv", CORPUS


def test_openvid(openvid):
    random.seed(0)
    dataset = meissonic.OpenVid1MDataset(*openvid, letters, **SMALL, prompt_prefix="so ")
    samples = [dataset[0], dataset[1]]
    for sample in samples:
        clip, ids = sample["video"], sample["prompt_input_ids"]
        assert sample.keys() == {"video", "prompt_input_ids"}
        assert clip.dtype == torch.float32 and clip.shape == (3, 4, 48, 80)
        assert 0 <= clip.min() < 0.1 and 0.9 < clip.max() <= 1
        assert set(np.diff(shown(clip))) == {1} and (ids.shape, said(ids)) == ((512,), "so good")
    assert shown(samples[0]["video"]) != shown(samples[1]["video"])
    assert dataset.failures == {"not_media": 1}


def test_fixed_and_random_crops_and_the_held_frame(tmp_path):
    write(tmp_path / "a.mp4", seconds=3 / 25, audio=None)

    def load(random_crop):
        options = {"use_random_temporal_crop": False, "use_random_crop": random_crop}
        rows = [{"video": "a.mp4", "caption": "a"}]
        dataset = meissonic.OpenVid1MDataset(rows, tmp_path, letters, 5, 48, 48, **options)
        return [dataset[0]["video"] for _ in range(5)]

    random.seed(0)
    assert shown(load(False)[0]) == [0, 1, 2, 2, 2]
    assert [len(torch.stack(load(crop)).unique(dim=0)) > 1 for crop in (0, 1)] == [False, True]


def test_a_tiny_subset_leaves_the_global_generators_alone():
    def subset(**options):
        rows = [{"video": f"{n}.mp4", "caption": str(n)} for n in range(300)]
        tiny = meissonic.TinyOpenVid1MDataset(rows, CORPUS, letters, **SMALL, **options)
        return [record.text for record in tiny.manifest]

    before = random.getstate(), torch.get_rng_state()
    assert subset() == subset(seed=42) != subset(seed=1) and len(set(subset())) == 256
    assert len(subset(max_samples=999)) == 300
    random.Random(42).shuffle(order := list(map(str, range(300))))
    assert subset(max_samples=9) == order[:9]
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])


FRAMES = np.stack([render_frame(n, 80, 48) for n in range(3)])


@pytest.mark.parametrize(
    "cell",
    [
        FRAMES,
        torch.from_numpy(FRAMES[[0, 1, 2, 2]]).permute(3, 0, 1, 2) / 255,
        torch.from_numpy(FRAMES).permute(0, 3, 1, 2)[[0, 1, 2, 2]],
        list(map(Image.fromarray, FRAMES)),
    ],
    ids=["array", "float CTHW", "TCHW", "PIL"],
)
def test_rows_of_decoded_frames(cell):
    dataset = meissonic.VideoDataset(
        [{"clip": cell, "says": "a"}], letters, "clip", "says", **SMALL
    )
    assert shown(dataset[0]["video"]) == [0, 1, 2, 2]


def test_rows_from_the_datasets_library(tmp_path):
    datasets = pytest.importorskip("datasets")
    path, content = video("mp4_25"), Path(video("mp4_25")).read_bytes()
    array = datasets.Array4D(FRAMES.shape, "uint8")
    for cell, feature, expected in [
        (path, datasets.Value("string"), [0, 1, 2, 3]),
        (content, datasets.Value("binary"), [0, 1, 2, 3]),
        ({"bytes": content, "path": None}, datasets.Video(decode=False), [0, 1, 2, 3]),
        ({"bytes": None, "path": path}, datasets.Video(decode=False), [0, 1, 2, 3]),
        (FRAMES, array, [0, 1, 2, 2]),
        (list(map(Image.fromarray, FRAMES)), [datasets.Image()], [0, 1, 2, 2]),
    ]:
        features = datasets.Features({"video": feature, "caption": datasets.Value("string")})
        rows = datasets.Dataset.from_dict({"video": [cell] * 2, "caption": ["a", "b"]}, features)
        rows.to_parquet(tmp_path / "rows.parquet")
        for source in (rows.select([1]), tmp_path / "rows.parquet"):
            options = SMALL | {"use_random_temporal_crop": False}
            sample = meissonic.VideoDataset(source, letters, **options)[-1]
            assert (shown(sample["video"]), said(sample["prompt_input_ids"])) == (expected, "b")
    for unusable, why in [
        (rows.to_iterable_dataset(), "streaming"),
        (rows.with_transform(dict), "transform"),
    ]:
        with pytest.raises(avsync.ManifestError, match=why):
            meissonic.VideoDataset(unusable, letters)


@pytest.mark.parametrize("source", ["dataset", "parquet"])
def test_images_are_upright_and_micro_conds_locate_the_crop(tmp_path, source):
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[None, :, None], (64, 200, 3))
    turned = Image.Exif()
    turned[0x0112] = 6  # a viewer turns it clockwise, so that the ramp runs downwards
    cells = [{"bytes": encoded(ramp, exif=turned), "path": None}, {"bytes": b"no", "path": None}]
    table = pa.table({"image": cells, "caption": ["ramp", "bad"]})
    if source == "parquet":
        pq.write_table(table, tmp_path / "a.parquet")
        dataset = meissonic.MyParquetDataset(tmp_path, letters, size=32)
    else:
        datasets = pytest.importorskip("datasets")
        rows = datasets.Dataset(table).cast_column("image", datasets.Image())
        dataset = meissonic.HuggingFaceDataset(rows, letters, "image", "caption", size=32)
    random.seed(0)
    samples = [dataset[n % 2] for n in range(4)]
    for sample in samples:
        image, (width, height, top, left, score) = sample["image"], sample["micro_conds"].tolist()
        assert sample.keys() == {"image", "prompt_input_ids", "micro_conds"}
        assert image.dtype == torch.float32 and image.shape == (3, 32, 32)
        assert (width, height, left, score) == (64, 200, 0, 6)
        assert 255 * image[0, 16, 0] == pytest.approx(2 * (top + 16), abs=2.5)
        assert (len(sample["prompt_input_ids"]), said(sample["prompt_input_ids"])) == (77, "ramp")
    assert len({float(sample["micro_conds"][2]) for sample in samples}) > 1


def test_a_script_may_replace_the_rows(openvid):
    dataset = meissonic.OpenVid1MDataset(*openvid, letters, **SMALL)
    good, bad = dataset.data
    assert good == {"video": "mp4_25.mp4", "caption": "good"}
    subset = copy.copy(dataset)
    subset.data = subset.data[:1]
    assert (len(subset), subset.data, dataset.data) == (1, [good], [good, bad])
    assert said(dataset[1]["prompt_input_ids"]) == "good"
    subset.data = [good | {"caption": "mine"}] * 3
    assert (len(subset), said(subset[2]["prompt_input_ids"])) == (3, "mine")


def test_parquet_images_take_the_originals_caption_range_and_arguments(tmp_path):
    def dataset(captions, *arguments, **options):
        image = {"bytes": encoded(np.zeros((8, 8, 3), np.uint8)), "path": None}
        folder = tmp_path / "-".join(captions) / "part1"
        folder.mkdir(parents=True, exist_ok=True)
        table = pa.table({"image": [image], **{name: [name] for name in captions}})
        pq.write_table(table, folder / "a.parquet")
        return meissonic.MyParquetDataset(folder.parent, letters, *arguments, **options)

    with warnings.catch_warnings(action="error"):
        by_position = dataset(["task2"], 16, "t5", True)[0]
        by_name = dataset(["task2"], size=16, text_encoder_architecture="t5", norm=True)[0]
        for chosen in ("caption", "task2"):
            assert dataset(["caption", "task2"], prompt_key=chosen).manifest[0].text == chosen
    for sample in (by_position, by_name):
        ids = sample["prompt_input_ids"]
        assert torch.equal(sample["image"], -torch.ones(3, 16, 16))
        assert (said(ids), len(ids)) == ("task2", 512)
    with pytest.raises(avsync.ManifestError, match="both `caption` and `task2`"):
        dataset(["caption", "task2"])
    with pytest.raises(avsync.ManifestError, match="no column 'caption'"):
        dataset(["other"])


def test_process_image():
    image = Image.new("L", (30, 20), 51)
    plain, normed = meissonic.process_image(image, 10), meissonic.process_image(image, 10, True, 5)
    assert plain.keys() == {"image", "micro_conds"}
    torch.testing.assert_close(plain["image"], torch.full((3, 10, 10), 0.2), atol=0.005, rtol=0)
    torch.testing.assert_close(normed["image"], plain["image"] * 2 - 1)
    assert normed["micro_conds"][[0, 1, 2, 4]].tolist() == [30, 20, 0, 5]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 0, 1, 2)], ids=["last", "first"])
def test_process_video(channels, order):
    frames = torch.from_numpy(FRAMES)[..., :channels].permute(order)
    for tensor in (frames, (frames / 255).bfloat16()):
        clip = meissonic.process_video(tensor, 4, 48, 80)
        assert clip.shape == (3, 4, 48, 80) and shown(clip) == [0, 1, 2, 2]
    with pytest.raises(avsync.SpecError, match="1 or 3 channels"):
        meissonic.process_video(torch.zeros(5, 8, 8, 5), 4, 8, 8)


@torch.no_grad()
def test_encode_prompt():
    models = pytest.importorskip("transformers")
    small = {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 2}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    clip_config = models.CLIPTextConfig(**small, **sizes, num_hidden_layers=2, projection_dim=6)
    t5_config = models.T5Config(**small, d_model=4, d_ff=4, d_kv=2, num_heads=2, num_layers=2)
    clip = models.CLIPTextModelWithProjection(clip_config).eval()
    t5 = models.T5ForConditionalGeneration(t5_config).eval()
    short, long = torch.tensor([[1, 8, 2]]), torch.tensor([[3, 4, 5, 6]])
    of_clip = clip(short, output_hidden_states=True)
    of_t5 = t5.encoder(long, output_hidden_states=True)
    for arguments, expected in [
        ((clip, short), (of_clip.hidden_states[1], of_clip.text_embeds)),
        ((t5.encoder, long, "umt5-base"), (of_t5.last_hidden_state, None)),
        (
            ([clip, t5], [short, long], "CLIP_T5_base"),
            (of_t5.hidden_states[1], of_clip.text_embeds),
        ),
    ]:
        torch.testing.assert_close(meissonic.encode_prompt(*arguments), expected)


@pytest.mark.network
def test_a_real_tokenizer(openvid):
    t5 = pretrained("AutoTokenizer")
    dataset = meissonic.OpenVid1MDataset(*openvid, t5, **SMALL, prompt_prefix="very ")
    (batch,) = DataLoader(dataset, 2, num_workers=1)
    ids = batch["prompt_input_ids"]
    assert ids.shape == (2, 512) and ids.dtype == torch.int64 and ids[0, -1] == t5.pad_token_id
    assert t5.batch_decode(ids, skip_special_tokens=True) == ["very good"] * 2
    long = meissonic.tokenize_prompt(t5, "word " * 900, "t5")
    assert long.shape == (1, 512) and long[0, -1] == t5.eos_token_id
    options = SMALL | {"text_encoder_architecture": "CLIP_T5_base"}
    short, full = meissonic.OpenVid1MDataset(*openvid, [letters, t5], **options)[0][
        "prompt_input_ids"
    ]
    assert (len(short), said(short), len(full)) == (77, "good", 512)
    assert t5.decode(full, skip_special_tokens=True) == "good"


@pytest.mark.parametrize(("architecture", "why"), [("bert", "neither"), ("CLIP_T5_base", "two")])
def test_a_wrong_architecture_is_refused_at_once(openvid, architecture, why):
    with pytest.raises(avsync.SpecError, match=why):
        meissonic.OpenVid1MDataset(*openvid, letters, text_encoder_architecture=architecture)


def test_the_codebook_check_through_an_encoder(openvid):
    def encoder(clip):
        assert clip.shape == (1, 3, 4, 48, 80)
        return torch.tensor([shown(clip[0])])

    dataset = meissonic.OpenVid1MDataset(*openvid, letters, **SMALL, use_random_temporal_crop=False)
    report = meissonic.check_codebook(dataset, 3, encoder)
    assert (report.least, report.greatest, report.used, report.outside) == (0, 3, 3, {0: 1})
    assert [(failure.index, failure.code) for failure in report.failures] == [(1, "not_media")]


@pytest.fixture
def config(tmp_path):
    write(tmp_path / "short.mp4", seconds=2 / 25, size=(48, 48), audio=None)
    names = ["mp4_25.mp4", "rotated.mp4", "short.mp4", "nowhere.mp4"]
    (tmp_path / "rows.json").write_text(json.dumps([{"path": n, "caption": n} for n in names]))
    return DataConfig(CORPUS, [tmp_path], tmp_path / "rows.json", num_frames=3, shuffle=False)


def test_pyratok_samples(config, tmp_path):
    dataset = PyraTokLanguageDataset(config)
    samples = [dataset[n] for n in range(4)]
    assert [sample["spatial_size"] for sample in samples[:3]] == [(256, 512), *[(512, 256)] * 2]
    for sample in samples:
        clip = sample.pop("source_video")
        assert clip.dtype == torch.float32 and clip.shape == (3, 3, *sample.pop("spatial_size"))
        assert -1 <= clip.min() < -0.8 and 0.8 < clip.max() <= 1
        assert torch.equal(clip, sample.pop("target_video"))
        name = sample.pop("instruction")
        path = str((tmp_path if name == "short.mp4" else CORPUS) / name)
        assert sample == {"source_path": path, "target_path": path} and name != "nowhere.mp4"
    config.height, config.width = 48, 48
    assert shown(PyraTokLanguageDataset(config)[2]["source_video"], -1) == [0, 1, 1]
    config.width = 80
    assert set(np.diff(shown(PyraTokLanguageDataset(config)[0]["source_video"], -1))) == {1}


def test_pyratok_batches_pad_with_minus_one(config):
    config.batch_size, config.drop_last, config.verify_video_exists = 2, True, True
    with pytest.warns(UserWarning, match="1 of 4 videos"):
        (batch,) = build_train_dataloader(config)
    plurals = {"instructions", "source_paths", "target_paths", "spatial_sizes"}
    assert batch.keys() == {"source_video", "target_video"} | plurals
    assert batch["spatial_sizes"] == [(256, 512), (512, 256)]
    wide, tall = batch["target_video"]
    assert wide.shape == (3, 3, 512, 512) and wide[..., :256, 256:].max() > 0
    assert (wide[..., 256:, :] == -1).all() and (tall[..., 256:] == -1).all()


def test_pyratoks_functions_and_rows(config):
    dataset = PyraTokLanguageDataset(config)
    dataset.samples = dataset.samples[:2]
    assert [row["path"] for row in dataset.samples] == ["mp4_25.mp4", "rotated.mp4"]
    batch = pyratok_collate_fn([dataset[n] for n in range(len(dataset))])
    assert batch["source_video"].shape == (2, 3, 3, 512, 512)
    assert load_video_as_cthw(video("rotated"), 2, None, None).shape == (3, 2, 512, 256)
    assert set(np.diff(shown(load_video_as_cthw(video("mp4_25"), 4, 48, 80), -1))) == {1}


def test_a_row_without_its_video_is_replaced_or_left_out(config):
    rows = [{"path": "mp4_25.mp4", "caption": "a", "references": "see me"}, {"caption": "b"}]
    config.manifest_path.write_text(json.dumps(rows))
    dataset = PyraTokLanguageDataset(config)
    assert (dataset[1]["instruction"], dataset.failures) == ("a", {"invalid_record": 1})
    config.verify_video_exists = True
    with pytest.warns(UserWarning, match="1 of 2 videos"):
        assert len(PyraTokLanguageDataset(config)) == 1
