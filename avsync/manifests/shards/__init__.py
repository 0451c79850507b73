"""Media inside Parquet files, tar files and datasets, reached one row at a time."""
