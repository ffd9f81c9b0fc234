"""Checks, log-space helpers, the divergence kernel, ranking and roots."""
