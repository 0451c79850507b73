"""Put a record's tracks on a clip's clock and in its crop."""

from avsync.clips.tracks.kinds import channel_count, rows_in_window
from avsync.clips.tracks.rows import read_rows

__all__ = ["channel_count", "read_rows", "rows_in_window"]
