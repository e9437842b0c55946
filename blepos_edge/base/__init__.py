"""What every part needs: the error for a user's mistake, safe files, locks, and numba."""
