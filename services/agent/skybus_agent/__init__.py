"""Runs on each node. Standard library only, Python 3.8, no root."""
