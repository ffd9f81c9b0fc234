"""Results for a person: advice, tables and charts, on the terminal and in HTML."""
