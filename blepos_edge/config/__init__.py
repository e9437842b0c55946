"""The site file: reading it, and checking it against the keys that every part declares."""
