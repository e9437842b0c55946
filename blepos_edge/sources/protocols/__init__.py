"""A file for each protocol, and the registry that names them."""
