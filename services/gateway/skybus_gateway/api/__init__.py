"""What the routes share: the caller, bodies, writes, streams, errors, and the middleware."""
