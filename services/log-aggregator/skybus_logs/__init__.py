"""Stores the output of jobs and reads it back."""
