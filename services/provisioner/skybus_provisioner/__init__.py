"""Owns clusters and their machines, and holds the links to the nodes."""
