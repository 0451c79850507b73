"""The threads and processes that load a loader's batches."""

from avsync.loading.state import Superseded

Workers = Superseded  # for loaders that release 0.2.0 pickled
