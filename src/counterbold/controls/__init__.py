"""The checks that a sceptical reviewer would ask for, each with a verdict."""
