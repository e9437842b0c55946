"""From reports to positions: windows, filters, a method, tracking. It does no I/O and has no clock."""
