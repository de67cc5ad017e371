"""Simpler maps to set beside the edit: weights, Haufe's pattern and the group difference."""
