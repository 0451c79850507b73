"""The columns of other trainers, and rows of stills beside videos."""

from dataclasses import replace

import pytest

from avsync import ManifestError, Record, Reference, read_manifest
from tests.support.shards import write_tar


def image(*paths):
    return [Reference("image", f"/d/{path}") for path in paths]


@pytest.mark.parametrize("says_layout", [True, False])
@pytest.mark.parametrize(
    ("layout", "row", "tracks", "references"),
    [
        (
            "diffsynth",
            {"vace_video": "c.mp4", "vace_video_mask": "m.mp4", "vace_reference_image": "r.png"},
            {"control": "c.mp4", "mask": "m.mp4"},
            image("r.png"),
        ),
        (
            "diffsynth",
            {"animate_pose_video": "p.mp4", "animate_face_video": "f.mp4", "reference_image": "r"},
            {"control": "p.mp4", "face": "f.mp4"},
            image("r"),
        ),
        (
            "diffsynth",
            {"control_video": "c.mp4", "vace_video": "v.mp4"},
            {"control": "c.mp4", "vace_video": "v.mp4"},
            [],
        ),
        ("LTX-2", {"reference_path": "c.mp4"}, {"control": "c.mp4"}, []),
        ("musubi", {"control_path": "frames/a"}, {"control": "frames/a"}, []),
        ("videox_fun", {"object_file_path": ["s.png", "t.jpg"]}, {}, image("s.png", "t.jpg")),
    ],
)
def test_their_columns_become_tracks_and_references(
    tmp_path, says_layout, layout, row, tracks, references
):
    rows = [{"media_path": "a.mp4"} | row, {"media_path": "b.mp4"}]
    manifest = read_manifest(rows, root="/d", layout=layout if says_layout else None)
    manifest.save(tmp_path / "m.csv")
    tracks = {name: f"/d/{path}" for name, path in tracks.items()}
    for records in (manifest, read_manifest(tmp_path / "m.csv")):
        assert [replace(record, extra={}) for record in records] == [
            Record("/d/a.mp4", id="a.mp4", tracks=tracks, references=references),
            Record("/d/b.mp4", id="b.mp4"),
        ]
    assert manifest[0].extra.items() >= row.items()


def test_they_can_be_switched_off():
    row = {"video": "a.mp4", "vace_video": "c.mp4", "reference_image": "r.png"}
    (record,) = read_manifest([row], columns={"tracks.control": None, "references": None})
    assert not record.tracks and not record.references


def test_a_control_that_is_a_text_file_is_the_camera():
    rows = [{"file_path": "a.mp4", "control_file_path": name} for name in ("c.mp4", "c.TXT", None)]
    tracks = [dict(record.tracks) for record in read_manifest(rows, layout="videox_fun")]
    assert tracks == [{"control": "c.mp4"}, {"camera": "c.TXT"}, {}]


def test_rows_may_mix_stills_and_videos(tmp_path):
    rows = [{"image_path": "x\\a.png"}, {"video_path": "b.mp4"}, {"image_path": "no suffix"}]
    manifest = read_manifest([*rows, {"video_path": "frames"}], root="/d")
    manifest.save(tmp_path / "m.parquet")
    for records in (manifest, read_manifest(tmp_path / "m.parquet")):
        assert [record.id for record in records] == ["x/a.png", "b.mp4", "no suffix", "frames"]
        assert records.selection.stills().tolist() == [True, False, True, False]


def test_an_image_that_accompanies_a_video_does_not_stand_in_for_one():
    rows = [{"video": "a.mp4", "image": "a.png"}, {"image": "b.png"}]
    assert not read_manifest(rows[:1]).selection.stills().any()
    with pytest.raises(ManifestError, match="row 2: its video .* is empty"):
        read_manifest(rows)


def test_stills_are_known_in_shards_and_under_signed_urls(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("1.JPG", b"x"), ("2.mp4", b"x")])
    urls = ["https://host.invalid/a.png?sig=1", "https://host.invalid/a.mp4?poster=a"]
    for source in (shard, urls, [{"image_bytes": b"x"}, {"video_bytes": b"x"}]):
        assert read_manifest(source).selection.stills().tolist() == [True, False]
