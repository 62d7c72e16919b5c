"""What an admin policy is written against."""

from skybus_shared.policy import Policy, Refuse, Request

__all__ = ["Policy", "Refuse", "Request"]
