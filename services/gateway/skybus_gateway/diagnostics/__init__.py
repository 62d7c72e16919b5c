"""What an operator can learn of the server: its health, traces and a support report."""
