"""Records pickled by release 0.1.0 name these modules for media that is embedded in a shard."""

import sys

from avsync.manifests import shards
from avsync.manifests.shards import decoded, parquet

sys.modules[f"{__name__}.shards"] = shards
sys.modules[f"{__name__}.shards.decoded"] = decoded
sys.modules[f"{__name__}.shards.parquet"] = parquet
