"""Methods that regenerate a series with a diffusion prior."""
