"""`admin rotate-key`."""

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._words import count

_HOW = (
    "To rotate: restart every gateway with a new SKYBUS_SECRET_KEY, and the present one in "
    "SKYBUS_OLD_SECRET_KEYS. Then run this again."
)


@click.command("rotate-key")
@session.output_option
def rotate_key_command(output: str) -> None:
    """Encrypt every secret with a new key, while work goes on.

    A standalone server makes the key itself. On any other, first restart every gateway with the
    new key in SKYBUS_SECRET_KEY and the present one in SKYBUS_OLD_SECRET_KEYS.
    """
    console.on_interrupt = "Interrupted. Nothing is lost: run it again before you drop a key."
    console.waiting("Encrypting the secrets with the new key")
    done = session.connect(None).secrets.rotate_key()
    console.waiting("")
    if output == "json":
        console.json(done)
    elif not done.old_keys:
        console.result(f"Nothing to do: key {done.key} encrypts everything, and there is no other.")
        console.note(_HOW)
    else:
        which = "the new key" if done.is_new else "key"
        moved = count(done.reencrypted, "record")
        console.result(f"Everything is encrypted with {which} {done.key} ({moved} moved to it).")
        console.result(
            f"{done.old_keys_place} may go now. Only a backup from before needs what it has "
            f"({', '.join(done.old_keys)})."
        )
