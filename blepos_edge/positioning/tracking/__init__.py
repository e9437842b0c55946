"""From fixes to positions: the Kalman tracker, zones and presence."""
