"""The `ssh` provider, on real sshd hosts."""
