"""Networks written plainly from their descriptions, to test and to time ours against."""
