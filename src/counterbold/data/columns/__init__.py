"""Labels and other columns about people: their missing values, spellings and roles."""
