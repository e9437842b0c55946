"""Where reports come from: the hub, the sources under it, and the protocols that they speak."""
