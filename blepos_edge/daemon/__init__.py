"""The running service: sources into positioning into outputs, once a window."""
