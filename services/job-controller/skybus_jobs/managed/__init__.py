"""Managed jobs: tasks that get their own clusters or a pool's workers, and recover."""
