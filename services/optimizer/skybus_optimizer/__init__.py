"""Ranks the places where a cluster could run."""
