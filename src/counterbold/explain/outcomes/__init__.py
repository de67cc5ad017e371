"""What is added to explanations once their edits are made."""
