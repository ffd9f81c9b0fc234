"""Results for a person: as tables, on the terminal, and in pictures."""
