"""Where bytes come from and go to: paths, URLs, atomic writes, the deadline and caches."""
