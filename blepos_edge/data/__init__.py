"""What passes between the parts: reports, positions, health, and recordings with their file."""
