"""Owns jobs: a queue for each cluster, gang scheduling and outcomes."""
