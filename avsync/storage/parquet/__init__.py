"""Parquet files, read a row group at a time and written piece by piece."""
