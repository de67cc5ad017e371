"""Atlases, from their label images and tables."""
