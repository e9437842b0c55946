"""Fixes: what every method hands to the tracker, as a float64 array with a row for each tag of a window.

A fix's covariance C is that of all the fixes over the correlation time T together, which is the error that tracking
leaves. So C is what gets published, and one fix that stands for the time dt has the measurement noise R = C T / dt.
"""

LONGEST_FIX_S = 1.0  # Tuned (benchmarks/accuracy.py): the most that dt counts for. A fix gains nothing from a silence.

X, Y = 0, 1  # metres
VAR_X, COV_XY, VAR_Y = 2, 3, 4  # the covariance of the error that is left after tracking, in square metres
CORRELATION_S = 5  # the correlation time of the error: fixes over this long are together as good as the covariance says
LAG_S = 6  # how far the fix trails a moving tag
MOVING_LOG_ODDS = 7  # the method's own log-odds that the tag is moving; 0 if it cannot tell
FLOOR = 8  # only in the fixes of geometry that a learned method is given: an index into the model's floors
FIX_COLUMNS = 9

PLACE = slice(X, Y + 1)
COVARIANCE = slice(VAR_X, VAR_Y + 1)
