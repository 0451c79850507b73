"""Clips and batches as torch tensors."""
