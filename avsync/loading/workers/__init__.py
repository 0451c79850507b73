"""The threads and processes that load a loader's batches."""
