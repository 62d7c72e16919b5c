"""Which server a client talks to and with which token, and the login that is saved for that."""

import json
import os
from typing import NamedTuple

from skybus._errors import InvalidRequestError, LocalFileError, from_os_error
from skybus._files import replace_file
from skybus_shared.home import Home

STANDALONE = "standalone"  # As an endpoint, it passes over the saved login.


class Login(NamedTuple):
    endpoint: str
    token: str
    is_issued: bool = False  # Whether the token was made for this login, and not given to it.
    workspace_before: str | None = None  # The active one, if the login changed that.


def plain(endpoint: str | None) -> str:
    return (endpoint or "").strip().rstrip("/")


def choose_endpoint(given: str | None = None) -> str | None:
    """None is the standalone server."""
    endpoint = plain(given) or plain(os.environ.get("SKYBUS_ENDPOINT"))
    if not endpoint and (login := saved_login()):
        endpoint = login.endpoint
    return None if endpoint in ("", STANDALONE) else endpoint


def chooser() -> str:
    """For a message: what names the endpoint that is in use."""
    return "SKYBUS_ENDPOINT" if plain(os.environ.get("SKYBUS_ENDPOINT")) else "the saved login"


def choose_token(endpoint: str, given: str | None = None) -> str | None:
    if token := given or os.environ.get("SKYBUS_TOKEN"):
        return token
    login = saved_login()
    return login.token if login and login.endpoint == endpoint else None


def refuse_stray_token(endpoint: str | None, token: str | None) -> None:
    """Work that is meant for a team's server must not start on this machine, as its admin."""
    is_named = plain(endpoint) or plain(os.environ.get("SKYBUS_ENDPOINT"))
    if not is_named and (token or os.environ.get("SKYBUS_TOKEN")):
        raise InvalidRequestError(
            f"{'A token is given' if token else 'SKYBUS_TOKEN is set'}, but no server is named.",
            f"Set SKYBUS_ENDPOINT to its address, or to `{STANDALONE}` for your own, "
            "which needs no token.",
        )


def saved_login() -> Login | None:
    path = Home.current().login_file
    try:
        fields = json.loads(path.read_bytes())
        login = Login(**{name: fields[name] for name in Login._fields if name in fields})
        return login._replace(endpoint=login.endpoint.strip(), token=login.token.strip())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os_error(error, "read") from None
    except (ValueError, TypeError, AttributeError):
        hint = "Delete it, or run `skybus api login -e URL` again."
        raise LocalFileError(f"{path} does not hold a login.", hint) from None


def save_login(login: Login) -> None:
    content = json.dumps(login._asdict()).encode()
    replace_file(Home.current().login_file, content, private=True)


def forget_login() -> None:
    try:
        Home.current().login_file.unlink(missing_ok=True)
    except OSError as error:
        raise from_os_error(error, "delete") from None
