"""Checks of whole files and corpora, by the loader's own rules. No torch."""
