"""What the providers share that reach a machine through its shell."""
