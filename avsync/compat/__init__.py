"""Other projects' datasets, with their arguments and their samples, loaded by avsync."""
