"""Checks of each link from the ports to the broker, each failure with its remedy."""
