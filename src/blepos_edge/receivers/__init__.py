"""Receivers: a decoder for each protocol, the ports that they are read from, and the hub that owns both."""
