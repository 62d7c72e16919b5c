"""`api login` and `api logout`."""

import sys
from contextlib import suppress
from urllib.parse import urlsplit

import click

from skybus import _login
from skybus._cli import browser, cells
from skybus._cli.console import console
from skybus._client import Client
from skybus._errors import AccessError, InvalidRequestError, LocalFileError, SkybusError
from skybus._login import Login
from skybus._proxies import is_loopback
from skybus._resources import ServerInfo
from skybus._sign_in import BrowserSignIn
from skybus._transport import checked_endpoint
from skybus._workspace import chosen_workspace, save_active_workspace, user_file, workspace_in

_ASK = "-"
_TRIES = 3
_LONGEST_LINE = 4096


@click.command("login")
@click.option("-e", "--endpoint", metavar="URL", help="The server (default: the one in use).")
@click.option(
    "-t",
    "--token",
    "--service-account-token",
    is_flag=False,
    flag_value=_ASK,
    metavar="[TOKEN]",
    help="Use a token that you have. With no value, it is asked for, or read from standard input.",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--relogin", is_flag=True, expose_value=False, hidden=True)  # As it always does.
def login_command(endpoint: str | None, token: str | None, no_browser: bool) -> None:
    """Sign in to a team's server. Later commands, and the SDK, then use it."""
    if not (endpoint := _login.choose_endpoint(endpoint)):
        raise click.UsageError("Name the server: skybus api login -e https://skybus.example.com")
    endpoint = checked_endpoint(endpoint)
    url = urlsplit(endpoint)
    if url.scheme == "http" and not is_loopback(url):
        console.warn(f"{endpoint} is plain HTTP, so anyone on the way can read your token.")
    if token is None:
        login = _sign_in(endpoint, may_open=not no_browser)
    else:
        login = Login(endpoint, _ask("Token", hidden=True) if token == _ASK else token.strip())
    if not login.token:
        raise InvalidRequestError("The token is empty.", "`skybus tokens create` makes one.")
    with _client(login) as client:
        info = client.info()
    earlier = None
    with suppress(LocalFileError):
        earlier = _login.saved_login()
    login = login._replace(workspace_before=earlier.workspace_before if earlier else None)
    _login.save_login(login)
    if earlier and earlier.is_issued and earlier.token != login.token:
        with suppress(SkybusError):  # It expires by itself.
            _revoke(earlier, retry_for=0)
    until = f", until {cells.clock(info.token_expires_at)}" if info.token_expires_at else ""
    console.result(f"Signed in to {endpoint} as {info.user}, with the role {info.role}{until}.")
    _choose_workspace(login, info)
    _warn_of_variables(login)


@click.command("logout")
@click.option("--no-revoke", is_flag=True, help="Only forget the token, which others may use.")
def logout_command(no_revoke: bool) -> None:
    """Revoke the saved token, and forget the server."""
    if (login := _login.saved_login()) is None:
        console.result("There is no saved login.")
    else:
        try:
            outcome = "Its token was not revoked." if no_revoke else _revoke(login, retry_for=10)
        except SkybusError as error:
            error.hint = "You are still signed in. `--no-revoke` only forgets the token."
            raise
        _login.forget_login()
        if login.workspace_before:  # The standalone server would not know the team's.
            save_active_workspace(login.workspace_before)
        console.result(f"Signed out of {login.endpoint}. {outcome}")
    if endpoint := _login.choose_endpoint():
        console.warn(f"SKYBUS_ENDPOINT is set, so commands still go to {endpoint}.")


def _client(login: Login, retry_for: float = 10) -> Client:
    return Client(
        login.endpoint,
        login.token,
        workspace="default",
        on_progress=console.progress,
        timeout=10,
        retry_for=retry_for,
    )


def _sign_in(endpoint: str, *, may_open: bool) -> Login:
    sign_in = BrowserSignIn(endpoint, console.progress)
    if (link := sign_in.link()) is None:
        if not _is_at_terminal():
            hint = "Ask its admin for one, and give it to `skybus api login -e URL --token`."
            raise AccessError(f"{endpoint} takes only tokens.", hint)
        console.note("This server takes only tokens. Its admin can make you one.")
        return Login(endpoint, _ask("Token", hidden=True))
    is_opening = may_open and browser.is_at_hand()
    where = "If no browser opens, go to" if is_opening else "In a browser on any machine, go to"
    console.note(f"{where}:\n\n  {link}\n")
    if is_opening:
        browser.show(link)
    tries = 1
    while True:
        code = _ask("The code that the page shows", hidden=False)
        try:
            return Login(endpoint, sign_in.token_for(code), is_issued=True)
        except AccessError as error:
            if (tries := tries + 1) > _TRIES:
                raise
            console.note(f"{error.message} Reloading the page gives a new one.")


def _is_at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _ask(what: str, *, hidden: bool) -> str:
    if _is_at_terminal():
        return str(click.prompt(what, hide_input=hidden, err=True)).strip()
    if not (line := sys.stdin.buffer.readline(_LONGEST_LINE) if sys.stdin else b""):
        hint = "Without a terminal, pipe a token to `skybus api login --token`."
        raise InvalidRequestError(f"Standard input ended. {what} was expected there.", hint)
    # Tokens and codes are ASCII, so this reads a file with a byte order mark, or in UTF-16.
    return line.replace(b"\0", b"").decode("ascii", errors="ignore").strip()


def _revoke(login: Login, *, retry_for: float) -> str:
    with _client(login, retry_for) as client:
        try:
            if (token_id := client.info().token_id) is None:
                return "The built-in administrator's token cannot be revoked, and still works."
            client.tokens.revoke(token_id)
        except AccessError as error:
            if error.code != "unauthorized":
                raise
            return error.message
    return "Its token is revoked."


def _choose_workspace(login: Login, info: ServerInfo) -> None:
    active = chosen_workspace()
    if not info.workspaces:
        command = f"skybus workspace add-member WORKSPACE {info.user}"
        console.note(f"You are in no workspace yet. An admin can run: {command}")
    elif active.name not in info.workspaces:
        own = user_file()
        before = login.workspace_before or workspace_in(own.read(), str(own.path)) or "default"
        _login.save_login(login._replace(workspace_before=before))
        save_active_workspace(info.workspaces[0])
        if (active := chosen_workspace()).name in info.workspaces:
            console.note(f"Your workspace is now {active.name}.")
        else:
            console.warn(f"{active.source} chooses workspace {active.name}, which is not yours.")


def _warn_of_variables(login: Login) -> None:
    if _login.choose_endpoint() != login.endpoint:
        console.warn("SKYBUS_ENDPOINT names another server, and wins until you unset it.")
    elif _login.choose_token(login.endpoint) != login.token:
        console.warn("SKYBUS_TOKEN holds another token, and wins until you unset it.")
