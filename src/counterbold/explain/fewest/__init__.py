"""The fewest regions, or the fewest connections, that change a decision."""
