"""What the names of files and arrays say: format, person, session, run and variant."""
