"""A user's model, loaded from its file."""
