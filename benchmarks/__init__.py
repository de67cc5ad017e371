"""Speed, memory and accuracy at full size, each against its target."""
