"""Diffusion priors over scans. They never see a label."""
