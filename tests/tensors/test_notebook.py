import base64
import re

import avsync
from tests.support.media import CASES, load, numbers, problems, video

MARKUP = "<script>alert(1)</script>"


def test_a_clip_plays_with_its_sound():
    clip = load(avsync.Record(video("mp4_25"), id=MARKUP, text=MARKUP), 2, num_frames=20)
    html = clip._repr_html_()
    played = load(base64.b64decode(re.search('video/mp4;base64,([^"]+)', html)[1]))
    assert numbers(played.video) == list(range(50, 70)) and problems(CASES["mp4_25"], played) == {}
    assert "<script" not in html and "&lt;script" in html


def test_a_batch_lists_its_clips():
    clip = load(avsync.Record(video("mp4_25"), id=MARKUP, text=MARKUP), 2, num_frames=8)
    html = avsync.collate([clip] * 3)._repr_html_()
    assert html.count("<img") == 12 and html.count("2.00 to 2.32") == 3 and "<script" not in html
