"""One file a command: read, call the library, report."""
