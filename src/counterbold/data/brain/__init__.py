"""Where regions, voxels and vertices lie in the brain."""
