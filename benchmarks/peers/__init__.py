"""Other brokers, measured at the same work."""
