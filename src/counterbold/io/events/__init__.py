"""A task's events, and the frames that belong to each."""
