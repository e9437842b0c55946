"""Where positions, states and health go."""
