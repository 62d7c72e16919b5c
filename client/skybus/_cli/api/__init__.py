"""`api`: the server, signing in to it, and its requests."""
