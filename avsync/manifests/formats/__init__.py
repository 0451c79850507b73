"""From manifest files to rows: CSV, JSON, path lists and the layouts of public datasets."""
