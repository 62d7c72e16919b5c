"""The REST API: authenticates, validates, and turns calls into commands and queries."""
