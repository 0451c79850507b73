"""From arrays to MP4 files."""
