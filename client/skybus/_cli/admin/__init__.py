"""`admin`: looking after a server."""
