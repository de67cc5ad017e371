"""The group factor: one linear direction for each class, for evidence that is diffuse."""
