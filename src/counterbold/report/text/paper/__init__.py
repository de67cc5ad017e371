"""The paragraphs of a Methods section, and the works that they cite."""
