"""Saved files: their schemas, and how each format is read and written."""
