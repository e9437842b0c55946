"""Where a command gets its reports: from the running service, or else from the ports."""
