"""What the services' Alembic histories share."""
