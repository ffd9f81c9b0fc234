"""Reading outputs and labels, from files or from memory, without guessing silently."""
