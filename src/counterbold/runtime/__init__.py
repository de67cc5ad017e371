"""Running work on the hardware: devices, seeds, the training loop, progress and jobs."""
