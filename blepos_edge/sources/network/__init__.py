"""Receivers that send messages over a network: through the broker, or as UDP datagrams."""
