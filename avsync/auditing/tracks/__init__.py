"""Check a record's tracks against its video: by length and shape, and by what moves in them."""
