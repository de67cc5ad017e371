"""The HTML pages: their content, and the data that their scripts draw."""
