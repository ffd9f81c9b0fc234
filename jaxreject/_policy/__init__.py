"""The catalogue of scores, and the pure function that decides."""
