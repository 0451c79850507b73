"""`Clip` and `load_clip`."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, get_args

import torch
from numpy.typing import NDArray
from torch import Tensor

from avsync.clips.clip import ArrayClip, Arrays, ClipData, map_arrays
from avsync.clips.opened import ReadOptions, read_clip, usable_cores
from avsync.clips.plan import Start
from avsync.clips.tracks import rows_in_window
from avsync.errors import SpecError
from avsync.fields import checked, one_of, positive_rate
from avsync.record import Record, Source
from avsync.spec import ClipSpec
from avsync.storage.deadline import DEFAULT_TIMEOUT
from avsync.storage.urls import StorageOptions, with_options
from avsync.tensors.face_masks import FacePart, draw_face_mask
from avsync.timeline.exact import Number, round_half_up

_MOST_THREADS = 8  # more threads do not decode a clip faster
_PICTURES = ("video", "motion", "reference_window")


class Tensors(Arrays[Tensor]):
    """The methods that `Clip` and `Batch` share."""

    fps: Any
    sample_rate: int | None

    def _repr_html_(self) -> str:
        """Return HTML for Jupyter, in which a clip plays and a batch lists its clips."""
        from avsync.tensors import notebook  # imported late, so that training never loads Jinja

        return notebook.clip_html(self) if self.video.ndim == 4 else notebook.batch_html(self)

    def as_float(
        self,
        part: str = "video",
        *,
        range: tuple[float, float] = (-1.0, 1.0),
        layout: str = "TCHW",
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Return pictures as contiguous floats. Call it in the training loop, not in a worker.

        Args:
            part: "video", "motion", "reference_window" or the name of a track.
            range: What 0 and 255 become.
            layout: Any order of "TCHW". A batch's axis stays first, and an image has no T.
        """
        pixels = getattr(self, part) if part in _PICTURES else self.tracks.get(part)
        if pixels is None or pixels.dtype != torch.uint8:
            present = [name for name in _PICTURES if getattr(self, name) is not None]
            present += [name for name, track in self.tracks.items() if track.dtype == torch.uint8]
            raise SpecError(f"There are no pictures named {part!r}. Choose from {present}.")
        if sorted(layout) != sorted("TCHW"):
            raise SpecError(f"layout={layout!r} is not an order of the letters 'TCHW'.")
        leading = self.video.ndim - 4
        axes = "TCHW"[4 + leading - pixels.ndim :]
        order = [0] * leading + [leading + axes.index(axis) for axis in layout if axis in axes]
        floats: Tensor = pixels.permute(order).to(
            torch.promote_types(dtype, torch.float32), memory_format=torch.contiguous_format
        )
        return floats.div_(255).mul_(range[1] - range[0]).add_(range[0]).to(dtype)

    def face_mask(self, part: FacePart = "face") -> Tensor:
        """Return a mask of the tracked "face" or its "lips": bool [T, 1, H, W].

        It is drawn from `face_points` on each call, on their device. It is empty in frames where
        the face was not found, and in a batch's padding.
        """
        checked("part", part, one_of(*get_args(FacePart)))
        if self.face_points is None:
            raise SpecError(
                "The clip has no `face_points` to draw a mask from. Load a curated record with "
                "ClipSpec(face=True)."
            )
        height, width = self.video.shape[-2:]
        mask = draw_face_mask(part, self.face_points, (height, width))
        found = self.follow_found if self.face_found is None else self.face_found
        return mask if found is None else mask & found[..., None, None, None]

    def audio_windows(
        self, features: Tensor | None = None, rate: Number | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return each frame's sound, with the spec's `audio_context` frames on either side.

        A batch has its own axis first, in the features and in both results.

        Args:
            features: [N, ...] computed from `audio_with_context` (or from `audio`, without
                context). By default the samples themselves, as [N, C].
            rate: The features' rows per second, such as 50 for wav2vec 2.0 and Whisper.

        Returns:
            The windows [T, W, ...], and which of their rows are real [T, W].
        """
        wave, valid = self.audio_with_context, self.audio_with_context_valid
        if wave is None:
            wave, valid = self.audio, self.audio_valid
        if wave is None or valid is None or self.audio is None or self.sample_rate is None:
            raise SpecError("The clip has no audio, because its spec has sample_rate=None.")
        if (features is None) != (rate is None):
            raise SpecError("Give both `features` and their `rate`, or neither.")
        rates = set(self.fps) if isinstance(self.fps, list) else {self.fps}
        if len(rates) > 1:
            raise SpecError("The batch's clips differ in frame rate. Give the spec an `fps`.")
        rows = wave.transpose(-1, -2) if features is None else features
        time = self.video.ndim - 4  # the index of the time axis
        if rows.ndim <= time or rows.shape[:time] != self.video.shape[:time]:
            raise SpecError(f"Features of shape {list(rows.shape)} are not [batch, rows, ...].")
        per_second: Fraction = checked("rate", rate or self.sample_rate, positive_rate)
        fps, count = rates.pop(), rows.shape[time]
        context = round((wave.shape[-1] - self.audio.shape[-1]) * fps / self.sample_rate / 2)
        width = rows_in_window(context, fps, per_second)
        starts = [round_half_up(k / fps * per_second) for k in range(self.video.shape[time])]
        index = torch.tensor(starts)[:, None] + torch.arange(width)
        _check_rows(count, int(index[-1, -1]) + 1, width, per_second)
        sample = ((index.double() + 0.5) * float(self.sample_rate / per_second)).long()
        real = (index < count) & valid.cpu()[..., sample.clamp(max=valid.shape[-1] - 1)]
        index = index.clamp(max=count - 1)
        return rows[:, index] if time else rows[index], real.to(rows.device)


def _check_rows(count: int, spanned: int, width: int, rate: Fraction) -> None:
    """Raise if `count` feature rows are far from the `spanned` rows that the sound lasts.

    A small difference is allowed, since encoders give a few rows more or fewer.
    """
    seconds = f"{float(spanned / rate):.2f} s of audio"
    if spanned - count > max(2, width):
        raise SpecError(
            f"{count} feature rows at {rate} a second do not cover {seconds}. Check `rate`, and "
            "that time is the first axis."
        )
    if count - spanned > max(2, width, spanned // 10):
        raise SpecError(
            f"{count} feature rows at {rate} a second are far longer than the clip's {seconds}. "
            f"Check `rate`. If the encoder pads, as Whisper does, pass the first {spanned} rows. "
            "Features of a whole file load as ArrayTrack(origin='audio', context=...)."
        )


@dataclass(kw_only=True, eq=False, repr=False)
class Clip(ClipData[Tensor], Tensors):
    """Frames and exactly the audio that belongs to them.

    Audio sample 0 is at `plan.start`, and frame k was captured within `max_frame_error` of
    `plan.start + k / fps`. Each `*_valid` mask is False wherever something was filled in.

    Attributes:
        video: uint8 [T, 3, H, W], RGB, as a player would show it.
        audio: float32 [C, S], with S = T / fps * sample_rate, halves rounded up.
        frames_valid, audio_valid: bool [T] and [S].
        fps, sample_rate: The clip's rates. `fps` is an exact fraction.
        id, text, extra: The record's.
        plan: The source frames, the audio span and the geometry.
        tracks, tracks_valid: The spec's tracks, by name.
        references: Each has a `type`, and a `video` at its `fps` or `audio` at its `sample_rate`.
        failures: The records that a dataset tried before this one.

    The following parts are None unless the spec or the dataset asks for them.

    Attributes:
        motion, motion_valid: The frames at the ticks before the clip, oldest first. They are black
            where there is no frame.
        reference_window, reference_window_valid: T frames from elsewhere in the segment.
        audio_with_context, audio_with_context_valid: `audio` with real sound on either side.
        mel: [C, bands, columns]. Each column is centred on its own instant.
        mel_windows, mel_windows_valid: [T, C, bands, columns]: each frame's own window of `mel`.
        mismatched_audio, mismatched_audio_valid, mismatched_mel: The sound of another moment in
            the segment, for training a sync network.
        inpaint_mask: bool [T, 1, H, W], True where hidden.
        follow_transforms: With `follow`, [T, 2, 3] from (x, y, 1) in each frame to the source's
            displayed pixels. The top left corner is (0, 0) in both.
        follow_found, follow_inside: [T]. False where the target was lost, and where the window
            reaches past the picture and is black there.
        face_points: [T, 16, 2], a curated face's key points in the frames' pixels, if the spec
            has `face=True` or follows that face.
        face_boxes, face_found: With `face=True`, [T, 4] as (x0, y0, x1, y1), and [T], which is
            False where the face was lost.
    """


def as_tensor(array: NDArray[Any]) -> Tensor:
    """Return a tensor on `array`, whose memory is not reused while any view of the tensor lives."""
    tensor = torch.from_numpy(array)
    # Sending a tensor to another process moves its storage, but older numpy views still point here.
    vars(tensor.untyped_storage())["array"] = array
    return tensor


def as_tensors(arrays: ArrayClip) -> Clip:
    """Return a clip of numpy arrays as a `Clip` that shares their memory."""
    clip: Clip = map_arrays(arrays, as_tensor, Clip)
    return clip


def default_threads() -> int:
    """Return the decoder threads to use: torch's count, which is 1 in workers and in torchrun."""
    return min(torch.get_num_threads(), usable_cores(), _MOST_THREADS)


def load_clip(
    source: Record | Source,
    spec: ClipSpec,
    start: Start = "first",
    *,
    seed: int | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Clip:
    """Load one validated clip, or raise an `AVSyncError` that says why not.

    Args:
        source: A record, or the path, URL or bytes of a video.
        start: Seconds from the file's first frame, or "first", "center", "random" or "keyframe".
        seed: Fixes the random start, crop and flip. By default each call draws anew.
        timeout: Seconds for the whole load. None is no limit.
        threads: Decoder threads, used for frames from 640x360 up. By default it is torch's count,
            up to 8, which is 1 in a worker and under `torchrun`.
        storage_options: Arguments of the fsspec back end, for the source's URLs.
    """
    source = with_options(source, storage_options)
    options = ReadOptions(timeout, default_threads() if threads is None else threads)
    return as_tensors(read_clip(source, spec, start, seed, options))
