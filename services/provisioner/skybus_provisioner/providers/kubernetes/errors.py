"""What the API server refuses with, and what that means for a launch. Pure."""

from skybus_provisioner.providers.protocol import ProviderError, QuotaExceeded, Rejected, Throttled


class ApiError(ProviderError):
    def __init__(self, status: int, reason: str, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.reason, self.retry_after = status, reason, retry_after


def for_launch(error: ProviderError) -> ProviderError:
    """`error` is an answer, or a failure to connect."""
    message = str(error)
    if isinstance(error, ApiError):
        if error.status in (409, 429):  # A conflict here is over a quota's count.
            return Throttled(message, retry_after=error.retry_after or 0.2)
        if error.status == 403 and "exceeded quota" in message:
            return QuotaExceeded(message)
        if error.status >= 500:
            return error
    return Rejected(message, scope="region")
