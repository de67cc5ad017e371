"""What the benchmarks share: timing, and the studies that they run on."""
