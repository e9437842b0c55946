"""Where tags have been: thinning their positions, keeping them in SQLite, and looking them up."""
