"""Methods: ways to get a fix from a tag's history."""
