"""Reading the files that researchers have, and writing results for other programs."""
