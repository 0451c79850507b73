"""From a manifest to batches: datasets, the sampler, the fetcher and the loader."""
