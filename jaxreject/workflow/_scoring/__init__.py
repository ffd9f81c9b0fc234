"""A dataset in, scored rows out. Past here, nothing knows where a score or a loss came from."""
