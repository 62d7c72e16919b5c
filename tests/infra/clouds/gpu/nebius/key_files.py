"""A service account's key, as a user saves it."""

import json

from tests.infra.clouds.gpu.nebius.tenant import ACCOUNT, KEY_ID

SECRET = "hunter2"


def key_file(private=SECRET):
    about = {"alg": "RS256", "private-key": private, "kid": KEY_ID, "iss": ACCOUNT, "sub": ACCOUNT}
    return json.dumps({"subject-credentials": about}, indent=2)


def save(home, files):
    (home / ".nebius").mkdir(exist_ok=True)
    for name, text in files.items():
        (home / ".nebius" / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
