"""NIfTI, AFNI, CIFTI and GIFTI images, read as maps or reduced to regions."""
