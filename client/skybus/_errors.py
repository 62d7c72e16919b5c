"""The errors of the SDK, grouped by what a caller can do about them."""

from collections.abc import Mapping, Sequence
from typing import Any


class SkybusError(Exception):
    """Anything that Skybus refused or could not do."""

    code = "internal"  # The server's finer word for the cause, as in the REST API.

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.request_id: str | None = None

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InvalidRequestError(SkybusError):
    """The call is wrong, too large or not supported. Repeating it cannot help."""

    code = "invalid"


class IncompatibleError(InvalidRequestError):
    """This client and the server are too far apart. The hint says which to upgrade."""

    code = "incompatible"


class InvalidTaskError(InvalidRequestError):
    """Each of `problems` has `line`, `column`, `key`, `message` and `suggestion`."""

    code = "invalid-task"
    problems: Sequence[Mapping[str, Any]] = ()


class LocalFileError(SkybusError):
    """A file on this machine is missing or cannot be read."""

    code = "local-file"


class AccessError(SkybusError):
    """The token is missing or wrong, or does not allow this."""

    code = "unauthorized"


class PolicyError(SkybusError):
    """The admin policy or a fixed setting forbids it, or with `policy-failed`, the policy broke."""

    code = "policy-refused"


class NotFoundError(SkybusError):
    code = "not-found"


class JobNotFoundError(NotFoundError):
    code = "job-not-found"


class ConflictError(SkybusError):
    """The cluster or request is not in a state that allows this."""

    code = "conflict"


class ProvisionError(SkybusError):
    """No machines could be had."""

    code = "provider-failed"


class ServiceFailedError(SkybusError):
    """The service that was waited for has failed, or its update was stopped."""

    code = "service-failed"


class RequestCancelledError(SkybusError):
    code = "cancelled"


class UnavailableError(SkybusError):
    """The server did not answer, even after retries. Work that it accepted goes on."""

    code = "unavailable"


class RateLimitedError(UnavailableError):
    """The caller stayed past the server's limit on rate or on open streams."""

    code = "rate-limited"


class WaitTimeoutError(SkybusError, TimeoutError):
    """The caller's `timeout` passed. The request or job goes on."""

    code = "timeout"


class OverBudgetError(ConflictError):
    """A budget has no room for it."""

    code = "over-budget"


class EventsMissedError(SkybusError):
    """Events after the reader's position have expired, or were wiped."""

    code = "events-missed"


_BY_CODE: dict[str, type[SkybusError]] = {
    "invalid": InvalidRequestError,
    "unsupported": InvalidRequestError,
    "misconfigured": InvalidRequestError,
    "incompatible": IncompatibleError,
    "over-budget": OverBudgetError,
    "too-large": InvalidRequestError,
    "invalid-task": InvalidTaskError,
    "unauthorized": AccessError,
    "forbidden": AccessError,
    "policy-refused": PolicyError,
    "policy-failed": PolicyError,
    "not-found": NotFoundError,
    "job-not-found": JobNotFoundError,
    "conflict": ConflictError,
    "no-capacity": ProvisionError,
    "provider-failed": ProvisionError,
    "unavailable": UnavailableError,
    "rate-limited": RateLimitedError,
}


def from_problem(problem: Mapping[str, Any]) -> SkybusError:
    error = _BY_CODE.get(problem["code"], SkybusError)(problem["detail"], problem.get("hint"))
    error.code = problem["code"]
    error.request_id = problem.get("request_id")
    if isinstance(error, InvalidTaskError):
        error.problems = problem.get("errors") or ()
    return error


def from_os_error(error: OSError, doing: str, hint: str | None = None) -> LocalFileError:
    return LocalFileError(f"Cannot {doing} {error.filename}: {error.strerror}.", hint)
