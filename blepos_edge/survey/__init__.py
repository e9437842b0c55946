"""Working with recordings: making, loading, evaluating and calibrating with them."""
