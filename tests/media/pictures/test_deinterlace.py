import av
import numpy as np
import pytest

from avsync.media.pictures.deinterlace import Deinterlacer
from tests.support.media import load, numbers, png, write

FRAMES, SPEED = 30, 4  # pixels that the bar moves from one field to the next


def field(instant):
    """A bright bar that moves right, above fine lines that stay still."""
    picture = np.full((96, 320, 3), 40, np.uint8)
    picture[:64, SPEED * instant : SPEED * instant + 40] = 220
    picture[80] = 220
    return picture


def woven(number, top_first=True):
    picture = field(2 * number)
    picture[top_first::2] = field(2 * number + 1)[top_first::2]
    return picture


def write_interlaced(path, top_first=True):
    options = {"crf": "5", "g": "8", "x264-params": "tff=1" if top_first else "bff=1"}
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, options | {"flags": "+ildct"})
        stream.height, stream.width = woven(0).shape[:2]
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(None, stream.width, stream.height, "rgb24", time_base="1/25"),
            graph.add("setfield", "tff" if top_first else "bff"),
            graph.add("buffersink"),
        )
        for number in range(FRAMES):
            pixels = woven(number, top_first)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number
            graph.push(frame)
            file.mux(stream.encode(graph.pull()))
        file.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("top_first", [True, False])
def test_each_frame_shows_its_first_field_without_combing(tmp_path, top_first):
    path = write_interlaced(tmp_path / "a.mp4", top_first)
    combed, clean = (load(path, sample_rate=None, deinterlace=on) for on in (False, True))
    assert list(clean.plan.frame_times) == list(combed.plan.frame_times)
    expected = np.stack([field(2 * number)[..., 1] for number in range(FRAMES)]).astype(int)
    wrong_before, wrong_after = (
        np.abs(clip.video[:, 1].numpy() - expected) > 40 for clip in (combed, clean)
    )
    assert wrong_before[:, :60].any(axis=(1, 2)).all()
    assert not wrong_after[:, :60].any()
    assert not wrong_after[:, 70:].any()  # what stands still keeps both fields' lines


def test_a_frame_is_the_same_in_every_clip(tmp_path):
    path = write_interlaced(tmp_path / "a.mp4")
    whole = load(path, sample_rate=None, deinterlace=True).video
    for first, count, stride in [(0, 1, 1), (8, 3, 1), (7, 5, 2), (3, 4, 3), (1, 3, 9), (29, 1, 1)]:
        spec = {"num_frames": count, "fps": f"25/{stride}", "deinterlace": True}
        clip = load(path, first / 25, sample_rate=None, **spec)
        assert np.array_equal(clip.video, whole[first::stride][:count])


def test_a_frame_without_neighbours_loses_its_combing_too(tmp_path):
    with av.open(write_interlaced(tmp_path / "a.mp4")) as file:
        frame = list(file.decode())[5]
    picture = Deinterlacer()(None, frame, None).to_ndarray(format="rgb24").astype(int)
    assert np.abs(np.diff(woven(5).astype(int)[4:60], axis=0)).max() > 150
    assert np.abs(np.diff(picture[4:60], axis=0)).max() < 40


def test_progressive_video_and_stills_are_left_alone(tmp_path):
    path = write(tmp_path / "a.mp4", seconds=0.4, audio=None)["video"]
    clip = load(path, sample_rate=None, deinterlace=True)
    assert numbers(clip.video) == list(range(10))
    assert np.array_equal(clip.video, load(path, sample_rate=None, deinterlace=False).video)
    still = png(woven(1))
    assert np.array_equal(
        load(still, sample_rate=None, deinterlace=True).video[0, 0], woven(1)[..., 0]
    )
