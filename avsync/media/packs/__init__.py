"""The index that is stored in a pack's files, and the readers that use it."""
