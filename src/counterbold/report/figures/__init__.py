"""The figures for a paper, drawn with Matplotlib."""
