"""The dataset and loader of PyraTok."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from avsync.compat.adapter import Adapter, SampleDict, draw_clip, rows_attribute
from avsync.compat.rows import Row, read_rows
from avsync.errors import ManifestError, SpecError
from avsync.manifests import Manifest, ManifestSource
from avsync.manifests.contents import BadRow
from avsync.manifests.read import Place
from avsync.record import Record, source_name
from avsync.spec import ClipSpec
from avsync.storage import places
from avsync.tensors.clip import Clip

__all__ = [
    "DataConfig",
    "PyraTokLanguageDataset",
    "build_train_dataloader",
    "load_video_as_cthw",
    "pyratok_collate_fn",
]

_LANDSCAPE, _PORTRAIT = (256, 512), (512, 256)
_VIDEOS = ("source_video", "target_video")
_LISTS = ("instruction", "source_path", "target_path", "spatial_size")


@dataclass
class DataConfig:
    """The loader's settings. Any other object with these attributes works too."""

    video_base_path: Place | None = None
    fallback_video_base_paths: Sequence[Place] | None = ()
    manifest_path: ManifestSource | None = None
    num_frames: int = 17
    height: int | None = None
    width: int | None = None
    batch_size: int = 1
    num_workers: int = 0
    shuffle: bool = True
    pin_memory: bool = False
    drop_last: bool = False
    verify_video_exists: bool = False


def _spec(num_frames: int, height: int | None, width: int | None) -> ClipSpec:
    if (height is None) != (width is None):
        raise SpecError("Give both height and width, or neither to size by orientation.")
    size = None if height is None or width is None else (height, width)
    return ClipSpec(
        num_frames=num_frames,
        short_clip="hold",
        size=size or _LANDSCAPE,
        portrait_size=None if size else _PORTRAIT,
        crop="stretch",
        sample_rate=None,
    )


def load_video_as_cthw(
    path: Place, num_frames: int, height: int | None = None, width: int | None = None
) -> torch.Tensor:
    """Load one file as a sample's `source_video`."""
    return draw_clip(path, _spec(num_frames, height, width)).as_float(layout="CTHW")


class PyraTokLanguageDataset(Adapter):
    """Rows of `path` and `caption`. Frames are consecutive, and a short video's last is held."""

    samples: Sequence[Row] = rows_attribute()

    def __init__(self, cfg: DataConfig) -> None:
        if cfg.manifest_path is None:
            raise SpecError("DataConfig needs a manifest_path.")
        spec = _spec(cfg.num_frames, cfg.height, cfg.width)
        fallbacks = cfg.fallback_video_base_paths or ()
        roots = [cfg.video_base_path, *([fallbacks] if isinstance(fallbacks, str) else fallbacks)]
        rows = read_rows(cfg.manifest_path, roots, {"video": "path", "text": "caption"})
        super().__init__(_existing(rows) if cfg.verify_video_exists else rows, spec)
        self.cfg = cfg

    def _sample(self, clip: Clip, index: int) -> SampleDict:
        video, path = clip.as_float(layout="CTHW"), source_name(self.manifest[index].video)
        return {
            "source_video": video,
            "target_video": video.clone(),
            "instruction": clip.text or "",
            "source_path": path,
            "target_path": path,
            "spatial_size": clip.plan.geometry.size,
        }


def _has_video(record: Record) -> bool:
    if isinstance(record.video, str):
        return places.exists(record.video)
    return not isinstance(record.video, BadRow)


def _existing(rows: Manifest) -> Manifest:
    found = rows.filter(_has_video)
    if not found:
        raise ManifestError(
            f"None of the {len(rows):,} videos exists, such as {source_name(rows[0].video)}. "
            "Check video_base_path."
        )
    if len(found) < len(rows):
        warnings.warn(
            f"{len(rows) - len(found):,} of {len(rows):,} videos do not exist, and are left out.",
            stacklevel=3,
        )
    return found


def pyratok_collate_fn(batch: Sequence[SampleDict]) -> SampleDict:
    """Stack samples, padding videos on the right and bottom with -1. Other keys become plural."""
    height, width = (max(sample["source_video"].shape[axis] for sample in batch) for axis in (2, 3))

    def padded(video: torch.Tensor) -> torch.Tensor:
        return pad(video, (0, width - video.shape[-1], 0, height - video.shape[-2]), value=-1)

    videos: SampleDict = {key: torch.stack([padded(one[key]) for one in batch]) for key in _VIDEOS}
    return videos | {f"{key}s": [sample[key] for sample in batch] for key in _LISTS}


def build_train_dataloader(cfg: DataConfig) -> DataLoader[SampleDict]:
    """A DataLoader over `PyraTokLanguageDataset(cfg)`, with `pyratok_collate_fn`."""
    return DataLoader(
        PyraTokLanguageDataset(cfg),
        batch_size=cfg.batch_size,
        shuffle=cfg.shuffle,
        num_workers=cfg.num_workers,
        collate_fn=pyratok_collate_fn,
        pin_memory=cfg.pin_memory,
        drop_last=cfg.drop_last,
    )
