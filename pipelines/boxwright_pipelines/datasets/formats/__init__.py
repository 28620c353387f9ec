"""One reader a format: `read(folder)` gives its labels, or None if the source has none."""
