"""What a task may not ask of a shared server, unless an admin has allowed it. Pure."""

from skybus_gateway.isolation.judging import check

__all__ = ["check"]
