"""The datasets of pictures with their sound."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, ClassVar

from numpy.random import Generator
from torch import Tensor

from avsync.clips.clip import LoadedReference
from avsync.compat.adapter import SampleDict
from avsync.compat.videox_fun.base import SampleSize, VideoXAdapter, read_annotations, size_fields
from avsync.errors import InvalidRecordError, RecordError, SpecError
from avsync.manifests import ManifestSource
from avsync.manifests.read import Place
from avsync.record import Reference, source_name
from avsync.spec import ClipSpec, References, Track, VideoTrack
from avsync.tensors.clip import Clip
from avsync.timeline.audio import sample_count

# The original raises the stride until int(fps) <= 30, so it accepts any rate under 31.
_MAX_FPS, _UNDER_ONE_FPS = 30, Fraction(999_999, 1_000_000)


class _ReferenceWithKind(LoadedReference[Tensor]):
    @property
    def kind(self) -> str:
        """MiniMax-H3's name for `type`."""
        return self.type


def _build(factory: Callable[[Reference], Any], reference: Reference) -> Any:
    try:
        return factory(reference)
    except RecordError:
        raise
    except Exception as error:
        raise InvalidRecordError(
            f"reference_factory raised {error!r}. Check this reference, or the factory.",
            source_name(reference.path),
        ) from error


class VideoSpeechDataset(VideoXAdapter):
    """Rows of `file_path`, `text` and, unless the video's own sound is meant, `audio_path`.

    Args:
        reference_factory: With `enable_ref2va`, builds the script's own object from each
            reference's `type` and `path`. Without one, avsync loads the references.
    """

    _tracks: ClassVar[Mapping[str, Track]] = {}

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        video_sample_size: SampleSize = 512,
        video_sample_stride: int = 4,
        video_sample_n_frames: int = 16,
        enable_bucket: bool = False,
        enable_inpaint: bool = False,
        inpaint_mask_fill_value: float = 0,
        audio_sr: int = 16_000,
        text_drop_ratio: float = 0.1,
        enable_motion_info: bool = False,
        motion_frames: int = 73,
        return_file_name: bool = False,
        min_video_sample_n_frames: int = 1,
        target_video_sample_fps: float | None = None,
        video_sample_fps_tolerance: float = 0.5,
        audio_native_sr_resample: bool = False,
        audio_stereo: bool = False,
        audio_span_includes_last_frame: bool = False,
        enable_ref2va: bool = False,
        *,
        reference_factory: Callable[[Reference], Any] | None = None,
    ) -> None:
        if audio_sr is None:
            raise SpecError("audio_sr is None. For clips without sound, use VideoDataset.")
        gated = target_video_sample_fps is not None
        spec = ClipSpec(
            num_frames=video_sample_n_frames,
            stride=video_sample_stride,
            fps=target_video_sample_fps,
            max_fps=_MAX_FPS + _UNDER_ONE_FPS if gated else _MAX_FPS,
            fps_tolerance=video_sample_fps_tolerance if gated else _UNDER_ONE_FPS,
            short_clip="shorten",
            min_frames=min_video_sample_n_frames,
            sample_rate=audio_sr,
            channels=2 if audio_stereo else 1,
            resampler="torchaudio" if audio_native_sr_resample else "soxr",
            silent_last_frame=not audio_span_includes_last_frame,
            motion_frames=motion_frames if enable_motion_info else 0,
            tracks=self._tracks,
            references=References() if enable_ref2va and reference_factory is None else None,
            **size_fields(video_sample_size, enable_bucket, short_side=max),
        )
        super().__init__(
            read_annotations(ann_path, data_root, {} if enable_ref2va else {"references": None}),
            spec,
            enable_bucket=enable_bucket,
            text_drop_ratio=text_drop_ratio,
            inpaint="after_first" if enable_inpaint else None,
            inpaint_fill=inpaint_mask_fill_value,
            return_file_name=return_file_name,
        )
        self._with_references, self._reference_factory = enable_ref2va, reference_factory

    def _finish(self, clip: Clip, rng: Generator) -> Clip:
        clip = super()._finish(clip, rng)
        assert clip.index is not None
        if self._with_references and (factory := self._reference_factory):
            listed = self.manifest[clip.index].references
            clip.references = tuple(_build(factory, reference) for reference in listed)
        else:
            clip.references = tuple(_ReferenceWithKind(**vars(one)) for one in clip.references)
        return clip

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        assert clip.audio is not None and clip.sample_rate is not None
        periods = len(clip.video) - self.spec.silent_last_frame
        audio = clip.audio[:, : sample_count(periods, clip.fps, clip.sample_rate)].contiguous()
        sample = super()._sample(clip, index) | {
            "audio": audio if self.spec.channels == 2 else audio[0],
            "sample_rate": clip.sample_rate,
            "fps": int(clip.fps) if clip.fps.denominator == 1 else float(clip.fps),
            "motion_pixel_values": None,
        }
        if (valid := clip.motion_valid) is not None:
            sample["motion_pixel_values"] = self._grey_where_filled(clip, "motion", valid)
        for name in self._tracks:
            sample[f"{name}_pixel_values"] = self._pictures(clip, name)
        if self._with_references:
            sample["references"] = list(clip.references) or None
        return sample


class VideoSpeechControlDataset(VideoSpeechDataset):
    """`VideoSpeechDataset` with each row's `control_file_path`, on the same clock and crop."""

    _tracks: ClassVar[Mapping[str, Track]] = {"control": VideoTrack()}

    def __init__(
        self,
        ann_path: ManifestSource,
        data_root: Place | None = None,
        video_sample_size: SampleSize = 512,
        video_sample_stride: int = 4,
        video_sample_n_frames: int = 16,
        enable_bucket: bool = False,
        enable_inpaint: bool = False,
        inpaint_mask_fill_value: float = 0,
        audio_sr: int = 16_000,
        text_drop_ratio: float = 0.1,
        enable_motion_info: bool = False,
        motion_frames: int = 73,
        return_file_name: bool = False,
        min_video_sample_n_frames: int = 1,
        target_video_sample_fps: float | None = None,
        video_sample_fps_tolerance: float = 0.5,
        audio_native_sr_resample: bool = False,
        audio_stereo: bool = False,
        audio_span_includes_last_frame: bool = False,
    ) -> None:
        super().__init__(
            ann_path,
            data_root,
            video_sample_size,
            video_sample_stride,
            video_sample_n_frames,
            enable_bucket,
            enable_inpaint,
            inpaint_mask_fill_value,
            audio_sr,
            text_drop_ratio,
            enable_motion_info,
            motion_frames,
            return_file_name,
            min_video_sample_n_frames,
            target_video_sample_fps,
            video_sample_fps_tolerance,
            audio_native_sr_resample,
            audio_stereo,
            audio_span_includes_last_frame,
        )
