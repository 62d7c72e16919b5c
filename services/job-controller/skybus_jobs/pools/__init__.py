"""Pools: warm workers, and the queue of tasks that share them."""
