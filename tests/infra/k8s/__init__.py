"""The `kubernetes` provider, on a real cluster."""
