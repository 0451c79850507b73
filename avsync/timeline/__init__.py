"""Exact time arithmetic: which frames and samples make up a clip. No I/O, av or torch."""
