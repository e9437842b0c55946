"""The survey that is guided from a phone: its steps, its web page, and what is learnt at its end."""
