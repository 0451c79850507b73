"""Checks of whole files."""
