"""The adapter for users' models, and our reference models."""
