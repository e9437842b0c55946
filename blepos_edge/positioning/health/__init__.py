"""Anchor health: finding an anchor that disagrees with the others, and doing without it while it does."""
