"""The source for serial ports and serial-to-TCP bridges, and what its protocols' decoders share."""
