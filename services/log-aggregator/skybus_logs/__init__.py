"""Stores the output of jobs, reads it back, searches it and forwards it."""
