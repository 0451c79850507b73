"""`curate`: cut raw uploads into segments worth training on, without writing any video.

watching   decodes a record once, and keeps shot changes, sampled pictures, faces and speech
speakers   says which face speaks when
selection  keeps or drops each stretch of frames
columns    describes a stretch, and `shown` what the report shows of it
job, run   do that for every record, and `output` and `report` write the results
"""

from avsync.curating.curation import Curation
from avsync.curating.one_upload import face_segments
from avsync.curating.run import curate

__all__ = ["Curation", "curate", "face_segments"]
