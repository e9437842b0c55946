"""Recording from the receivers: the file that grows, and the ways of surveying that fill in the truth."""
