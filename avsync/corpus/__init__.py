"""Many records at once: manifests, shards, feature stores, runners and packs. No torch."""
