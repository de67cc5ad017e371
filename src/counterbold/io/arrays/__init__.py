"""Arrays of numbers in text, NumPy, MATLAB and HDF5 files."""
