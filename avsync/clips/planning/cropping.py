"""Plan a clip's crop: a fixed one, a window that follows a target, or one that a pack baked in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from avsync.arrays import Ints
from avsync.clips.follow import Follower, Target
from avsync.clips.inputs import PlanInputs
from avsync.clips.randomness import Randomness
from avsync.errors import TrackError
from avsync.fields import height_and_width
from avsync.framing.geometry import Box, Geometry, plan_geometry
from avsync.framing.moving import CentredGeometry, MovingGeometry
from avsync.limits import check_frame_size
from avsync.record import CropBox
from avsync.spec import ClipSpec
from avsync.timeline.frames import Segment


class Cropper:
    """Plans the crop of one record's clips.

    Args:
        box: The record's crop.
        tracks: The tracks that a window may follow.
    """

    def __init__(
        self,
        spec: ClipSpec,
        box: CropBox | None,
        inputs: PlanInputs,
        shot: Segment,
        tracks: Mapping[str, Target],
    ) -> None:
        self._spec, self._box, self._inputs, self._shot = spec, box, inputs, shot
        self._follower: Follower | None = None
        self._baked = inputs.baked() if spec.follow else None
        if not spec.follow or self._baked:
            return
        name = spec.follow.track
        if target := tracks.get(name) if name in spec.tracks else inputs.face:
            self._follower = Follower(spec.follow, target, shot)
        elif spec.follow.required:
            raise TrackError(
                f"the record has no {name!r} to follow. Load the manifest that `avsync curate` "
                "writes, or add your own boxes or points to the record and the spec."
            )

    @property
    def follows(self) -> bool:
        """Whether windows are cut from the picture as it loads."""
        return self._follower is not None

    def fixed(self, randomness: Randomness) -> Geometry:
        """Return the crop. For a following window, it is the part that the window may show."""
        spec, shown, box = self._spec, self._inputs.video.picture.display_size, self._box
        if not all(shown):  # sound alone
            return Geometry(shown, Box(0, 0, 0, 0), (0, 0), Box(0, 0, 0, 0))
        size, position = spec.size, None
        if spec.portrait_size:
            height, width = plan_geometry(shown, None, box=box).size
            size = size if width > height else spec.portrait_size
        if spec.crop == "random":
            down, across = randomness.for_("crop").random(2)
            position = float(down), float(across)
        geometry = plan_geometry(
            shown,
            height_and_width(size) if spec.follow and size else size,
            "stretch" if self._follower else spec.crop,
            box=box,
            position=position,
            flipped=bool(spec.flip and randomness.for_("flip").random() < spec.flip),
            upscale=spec.upscale,
        )
        check_frame_size(*geometry.size)
        return geometry

    def geometry(
        self,
        randomness: Randomness,
        frames: Ints,
        motion: Ints | None = None,
        reference: Ints | None = None,
    ) -> Geometry:
        """Return the crop of a clip's `frames`, with those of its motion and reference frames."""
        fixed = self.fixed(randomness)
        if self._baked:
            return self._baked.geometry(fixed, frames)
        if not self._follower:
            return (
                CentredGeometry(**vars(fixed), frames=len(frames)) if self._spec.follow else fixed
            )
        own = self._following(fixed, frames)
        if self._spec.follows_face and self._inputs.face:
            own = own.with_points(
                self._inputs.face.at(self._shot.frames.seconds(frames), self._shot).points
            )
        if motion is not None and len(motion):  # an absent frame borrows a window, and stays black
            own = replace(
                own, motion=self._following(fixed, np.where(motion < 0, frames[0], motion))
            )
        if reference is not None:
            own = replace(own, reference=self._following(fixed, reference))
        return own

    def _following(self, fixed: Geometry, frames: Ints) -> MovingGeometry:
        assert self._follower
        return self._follower.geometry(fixed, self._shot.frames.seconds(frames))
