"""Clusters on the simulated cloud."""
