"""One interface to the models that are explained, whether a user's or ours."""
