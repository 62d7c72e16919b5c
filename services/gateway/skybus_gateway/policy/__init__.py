"""What the admin decides for every request: fixed settings, and the admin policy."""
