"""Models as researchers bring them, and at the papers' sizes."""
