"""The pipeline behind the command line."""
