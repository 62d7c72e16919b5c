"""Composes the services, and runs them with embedded Postgres and NATS."""
