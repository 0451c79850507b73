"""Write the files of one record: its video with its sound, and its tracks."""

from __future__ import annotations

import io
import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from avsync.clips.opened import OWN_TRACKS, OpenedRecord
from avsync.clips.packed import packed_history
from avsync.clips.plan import AudioPlan, Retimed
from avsync.clips.sound import Soundtrack
from avsync.clips.tracks.kinds import channel_count
from avsync.clips.tracks.rows import read_rows
from avsync.errors import RecordError, ShortAudioError, TrackError
from avsync.framing import baked, face_track
from avsync.framing.moving import FollowedGeometry
from avsync.jobs import Row
from avsync.manifests.columns import TRACK, TRACK_OFFSET
from avsync.media.array import ArrayFile
from avsync.media.video.reader import Video
from avsync.packing.coding import Coding
from avsync.packing.side_files import as_png, save_depth, save_picture, save_rows
from avsync.packing.transcode import FramesToPack, SoundToPack, transcode
from avsync.spec import ArrayTrack, ClipSpec, DepthTrack, Follow, Track, VideoTrack
from avsync.spec.parts import is_made_from_sound
from avsync.storage.output import atomically, write_bytes

# The fields of a spec that a pack depends on. Changing any other does not repack it.
_GRID_FIELDS = ("fps", "stride", "max_fps", "fps_tolerance", "max_frame_error", "gaps", "tracks")
_PICTURE_FIELDS = ("size", "portrait_size", "crop", "upscale", "follow")
_RENDERING_FIELDS = ("deinterlace", "untagged_matrix", "convert_gamut")
_SOUND_FIELDS = ("sample_rate", "channels", "resampler")
SPEC_FIELDS = (*_GRID_FIELDS, *_PICTURE_FIELDS, *_RENDERING_FIELDS, *_SOUND_FIELDS)

_VALUES_AT_ONCE = 1 << 22


def _packing_spec(opened: OpenedRecord) -> ClipSpec:
    """Return the fields that a pack depends on, with every track that the record has."""
    values = {name: getattr(opened.spec, name) for name in SPEC_FIELDS}
    kinds = {name: _kind(opened, name) for name in opened.record.tracks if name not in OWN_TRACKS}
    if not opened.spec.sample_rate:
        kinds = {name: kind for name, kind in kinds.items() if not is_made_from_sound(kind)}
    if (follow := opened.spec.follow) and follow.track in opened.spec.tracks:
        kinds[follow.track] = opened.spec.tracks[follow.track]
    values["tracks"] = kinds
    spec = ClipSpec(**values)
    # Without an fps the source's rate is kept, so that the spec's stride still applies.
    return spec if spec.fps else replace(spec, stride=1, max_fps=None, fps_tolerance=None)


def _kind(opened: OpenedRecord, name: str) -> Track:
    """Return the kind to store a track as. The pack then refuses a spec that asks for another."""
    kind = opened.track_kind(name) or ArrayTrack()
    if name not in opened.spec.tracks and isinstance(kind, VideoTrack):
        try:
            opened.track_geometry(name)
        except TrackError:  # it has another shape than the video, so it cannot share the crop
            return replace(kind, size="native")
    return kind


class Packer:
    """Packs one record. Each file's name is `stem`, a path within `folder`, and its own ending."""

    def __init__(self, opened: OpenedRecord, folder: Path, stem: str, coding: Coding) -> None:
        self._folder, self._stem, self._coding = folder, stem, coding
        self._opened = opened.beside(opened.record, _packing_spec(opened))
        self._plan = self._opened.plan_segment()
        self._places: dict[str, str] = {}

    def run(self) -> Row:
        """Write the files and return the record's row. On an error, none of them stays."""
        opened, plan, places = self._opened, self._plan, self._places
        try:
            for name, track in opened.tracks.items():
                self._pack_track(name, track)
            offsets = plan.track_offsets | {
                name: self._pack_audio_track(name, span) for name, span in plan.sounds.items()
            }
            self._pack_following()
            self._pack_video()
        except RecordError:
            for place in places.values():
                (self._folder / place).unlink(missing_ok=True)
            raise
        tracks = {field.removeprefix(TRACK): places[field] for field in places if TRACK in field}
        return {
            "files": json.dumps(places),
            "history": packed_history(opened, plan, tracks).to_json(),
            "offsets": json.dumps({TRACK_OFFSET + name: by for name, by in offsets.items() if by}),
            "height": plan.video.geometry.size[0],
            "width": plan.video.geometry.size[1],
            "bytes": sum((self._folder / place).stat().st_size for place in places.values()),
            "fps": float(plan.fps),
            "duration": float((int(plan.video.ticks[-1]) + 1) / plan.fps),
        }

    def _place(self, field: str, ending: str) -> Path:
        """Return a new file's path, and note it as the record's `field`."""
        role = re.sub(r"[^\w.-]", "_", field.removeprefix(TRACK), flags=re.ASCII)
        place = f"{self._stem}.{ending}" if field == "video" else f"{self._stem}.{role}.{ending}"
        if place.lower() in map(str.lower, self._places.values()):  # such as "a b" and "a_b"
            place = f"{self._stem}.{role}_{len(self._places)}.{ending}"
        self._places[field] = place
        return self._folder / place

    def _pack_video(self) -> None:
        opened, plan = self._opened, self._plan
        soundtrack = opened.spec_soundtrack
        sound = self._sound(soundtrack, plan.audio) if soundtrack and plan.audio else None
        if plan.audio and not sound and opened.spec.gaps == "error":
            raise ShortAudioError(
                "it has no audio within the record's segment. Leave it out, or set gaps='fill'."
            )
        if not opened.video.is_still:
            self._write_mp4("video", self._frames(opened.video, plan.video, 3), sound)
            return
        save_picture(self._place("video", "png"), *opened.retimed(opened.video, plan.video, 3))
        if sound:
            self._write_mp4("audio", None, sound)

    def _pack_audio_track(self, name: str, span: AudioPlan) -> float:
        """Return the track's offset, which is the part of a sample that its file cannot hold."""
        soundtrack = self._opened.track_sound(name)
        if not (sound := self._sound(soundtrack, span)):
            problem = f"track {name!r} has no sound within the record's segment. Make it again."
            raise TrackError(problem, soundtrack.name)
        self._write_mp4(TRACK + name, None, sound)
        return float(sound.delay)

    def _pack_track(self, name: str, track: Video | ArrayFile) -> None:
        opened, field = self._opened, TRACK + name
        kind, plan = opened.spec.tracks[name], self._plan.tracks[name]
        if isinstance(track, ArrayFile):
            assert isinstance(kind, ArrayTrack)
            self._pack_array(field, track, kind, plan)
        elif opened.pairing(name).is_still:
            self._pack_still(name, track, kind, plan)
        elif isinstance(kind, DepthTrack):
            save_depth(self._place(field, "npy"), opened.retimed(track, plan, 1, depth=True))
        else:
            self._write_mp4(field, self._frames(track, plan, channel_count(kind)), None)

    def _pack_array(self, field: str, array: ArrayFile, kind: ArrayTrack, plan: Retimed) -> None:
        """Rows keep their units, so that the same spec loads them."""
        if kind.holds == "values":  # features may not fit in memory
            step = max(1, _VALUES_AT_ONCE // math.prod(array.shape[1:]))
            pieces = np.split(plan.indices, range(step, len(plan.indices), step))
            save_rows(self._place(field, "npy"), map(array.rows, pieces))
            return
        values = read_rows(array, kind, plan)
        if kind.normalized:
            pairs = 1 if kind.holds == "points" else 2
            values[..., : 2 * pairs] /= plan.geometry.size[::-1] * pairs
        save_rows(self._place(field, "npy"), [values])

    def _pack_still(self, name: str, still: Video, kind: Track, plan: Retimed) -> None:
        """Store it whole and without loss, so that any spec crops it as it would the source."""
        opened, field = self._opened, TRACK + name
        files, source = opened.files, opened.record.tracks[name]
        is_image = still.is_still and files.container(source) is None
        if files.is_array(source):
            array = files.array(source)
            rows = np.arange(array.shape[0] if still.is_still else 1)
            save_rows(self._place(field, "npy"), [array.rows(rows)])
        elif is_image and (content := files.encoded(source)) and (png := as_png(content)):
            write_bytes(self._place(field, "png"), png)
        elif isinstance(kind, DepthTrack):
            save_depth(self._place(field, "npy"), opened.retimed(still, plan, 1, depth=True))
        else:
            save_picture(
                self._place(field, "png"), *opened.retimed(still, plan, channel_count(kind))
            )

    def _pack_following(self) -> None:
        """Save the windows that are baked in, and the face in the packed picture."""
        geometry, face = self._plan.video.geometry, self._plan.face
        if isinstance(geometry, FollowedGeometry):
            rows = baked.window_rows(geometry.marks(), self._follow())
            save_rows(self._place(TRACK + baked.TRACK_NAME, "npy"), [rows])
        if face:
            rows = np.load(io.BytesIO(face_track.encode_face_track(**vars(face))))
            save_rows(self._place(TRACK + face_track.TRACK_NAME, "npy"), [rows])

    def _follow(self) -> Follow:
        """Return the settings of the windows. A pack of a pack keeps the first one's."""
        opened = self._opened
        if opened.spec.follow:
            return opened.spec.follow
        content = opened.files.encoded(opened.record.tracks[baked.TRACK_NAME]) or b""
        return baked.BakedWindows.decode(content, None, len(opened.video.times)).follow

    def _frames(self, video: Video, plan: Retimed, channels: int) -> FramesToPack:
        pixels = self._opened.retimed(video, plan, channels)
        return FramesToPack(pixels, plan.ticks, self._plan.fps, plan.geometry.size, channels)

    def _sound(self, soundtrack: Soundtrack, span: AudioPlan) -> SoundToPack | None:
        """Return None if the span holds no real sample."""
        spec, start = self._opened.spec, self._opened.window_segment.start
        sound = SoundToPack(soundtrack, span, spec.channels, spec.resampler, start)
        return sound if next(sound.pieces(), None) else None

    def _write_mp4(
        self, field: str, frames: FramesToPack | None, sound: SoundToPack | None
    ) -> None:
        with atomically(self._place(field, "mp4" if frames else "m4a")) as path:
            transcode(path, frames, sound, self._coding)
