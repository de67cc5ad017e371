"""Connectivity matrices: their forms, their measures, and what keeps an edited one valid."""
