"""How container images are named, and the variables that sign in to a registry."""

from __future__ import annotations

from typing import Mapping, NamedTuple

LOGIN_VARIABLES = tuple(f"SKYPILOT_DOCKER_{part}" for part in ("SERVER", "USERNAME", "PASSWORD"))
DOCKER_HUB = "docker.io"
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"  # Its name in a Docker config.json.


class Login(NamedTuple):
    server: str
    username: str
    password: str

    def __repr__(self) -> str:
        return f"Login(server={self.server!r})"

    def docker_config(self) -> dict[str, object]:
        from base64 import b64encode

        host = self.server.partition("/")[0]
        token = b64encode(f"{self.username}:{self.password}".encode()).decode()
        return {"auths": {_DOCKER_HUB_KEY if host == DOCKER_HUB else host: {"auth": token}}}


def login_in(variables: Mapping[str, str]) -> Login | None:
    server, username, password = (variables.get(name, "") for name in LOGIN_VARIABLES)
    server = server.strip().rpartition("://")[2].strip("/")
    if not server or server.partition("/")[0].endswith(DOCKER_HUB):
        server = DOCKER_HUB
    return Login(server, username, password) if username else None


def split(image: str) -> tuple[str | None, str]:
    """Its registry, if it names one, and the rest."""
    first, slash, rest = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return (first, rest) if is_host else (None, image)


def qualified(image: str, login: Login | None) -> str:
    """An image that names no registry is at the one that the task signs in to."""
    is_whole = login is None or image.startswith("/") or split(image)[0]
    return f"{login.server}/{image}" if login and not is_whole else image
