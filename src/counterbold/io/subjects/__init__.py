"""Whose scan each one is, and which row of the participants table describes it."""
