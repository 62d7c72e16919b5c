"""What every service runs on: bus, inbox, outbox, leases and telemetry."""
