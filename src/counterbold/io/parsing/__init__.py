"""One reader for each format, and the cache of what was read."""
