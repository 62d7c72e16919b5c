"""`skybus admin backup` and `skybus admin restore`."""
