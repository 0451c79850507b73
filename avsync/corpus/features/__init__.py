"""Feature stores: one `.npy` file for each sample and feature. Nothing is unpickled."""
