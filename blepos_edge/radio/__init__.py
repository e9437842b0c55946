"""The radio model, its likelihood, and the calibration that fills it in for a site."""
