"""Fixes: what every method hands to the tracker, as a float64 array with a row for each tag of a window."""

X, Y = 0, 1  # metres
VAR_X, COV_XY, VAR_Y = 2, 3, 4  # the covariance of the error, in square metres
JITTER_S = 5  # the tracker must average for this long to be as good as the covariance says
LAG_S = 6  # how far the fix trails a moving tag
MOVING = 7  # the method's own log-odds that the tag is moving; 0 if it cannot tell
FIX_COLUMNS = 8

PLACE = slice(X, Y + 1)
COVARIANCE = slice(VAR_X, VAR_Y + 1)
