"""What a report says in words: the finding, how far to trust it, and text for a paper."""
