"""The error that stands for a user's mistake."""


class UserError(Exception):
    """Names the place, the problem and the remedy. Commands print it and exit with status 2."""
