"""What the edits change on average, and where that is significant."""
