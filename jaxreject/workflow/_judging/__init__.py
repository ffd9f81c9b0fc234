"""Scored rows in; figures, advice, warnings and thresholds out."""
