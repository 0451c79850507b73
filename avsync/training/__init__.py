"""Tensors, batches, datasets and the loader. The only package that needs torch."""
