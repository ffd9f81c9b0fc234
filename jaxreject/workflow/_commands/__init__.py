"""One file a command, each a short list of steps."""
