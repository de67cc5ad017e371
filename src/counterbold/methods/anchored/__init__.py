"""The default method: the least change along directions that real scans vary in."""
