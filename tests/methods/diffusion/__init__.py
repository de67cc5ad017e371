"""Tests of the diffusion priors and of sampling from them."""
