"""How a job that sets `api_server_access` gets its token, and reaches the gateway."""

from skybus_shared.contracts.base import Command, Model, Query
from skybus_shared.contracts.requests import SealedSecrets

ENDPOINT, TOKEN, WORKSPACE = VARIABLES = "SKYBUS_ENDPOINT", "SKYBUS_TOKEN", "SKYBUS_WORKSPACE"
LINE_SILENCE_SECONDS = 6  # Until a caller finds out that its gateway has frozen.


def token_subject(attempt_id: str, rank: int) -> str:
    """Each node's part in an attempt has its own token, as each ends in its own time."""
    return f"attempt:{attempt_id}:{rank}"


class IssueJobToken(Query[SealedSecrets], to="gateway", name="issue_job_token"):
    """It comes back as the secret SKYBUS_TOKEN, sealed like any other."""

    subject: str
    name: str  # For listings.
    public_key: bytes


class RevokeJobTokens(Command, to="gateway", name="revoke_job_tokens"):
    subject: str


class LineOpened(Model):
    pass


class OpenApiLine(Query[LineOpened], to="gateway", name="open_api_line"):
    """Any replica serves HTTP on the pipe of this id, to the holder of this subject's token."""

    id: str
    subject: str
