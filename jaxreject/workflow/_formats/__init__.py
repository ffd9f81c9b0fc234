"""A file or frame in, an Arrow table or a lazy array out. Nothing here knows of classes."""
