"""Bluetooth LE indoor positioning: serial receivers in, positions on MQTT."""

__version__ = "0.1.0"
