"""Moves all that is encrypted to the newest key. It can be cut off anywhere, and run again."""

import asyncio
import logging

import nats.errors
import sqlalchemy as sa
from nats.aio.msg import Msg
from pydantic import Field

from skybus_gateway.tables import keyring
from skybus_gateway.vault.core import ENCRYPTED, LOST, Vault, encrypted, keys_named
from skybus_gateway.vault.keys import Key
from skybus_shared.contracts.base import Model, Refusal
from skybus_shared.runtime.service import Service

log = logging.getLogger(__name__)

SHORTEST_KEY = 32
_BATCH = 100
_ANSWER_SECONDS = 3


class KeyRotation(Model):
    key: str = Field(description="The id of the key that now encrypts everything.")
    is_new: bool = Field(description="Whether the server made that key itself.")
    reencrypted: int = Field(description="Stored secrets, and jobs' sets of secrets.")
    old_keys: list[str] = Field(description="The ids of the server's other keys, which may go.")
    old_keys_place: str = Field(description="The variable or the file that has them.")


async def start(service: Service, vault: Vault) -> None:
    """Opens the vault. The replica then answers under its newest key's name, while it runs."""

    async def answer(raw: Msg) -> None:
        await service.bus.client.publish(raw.reply, service.settings.instance.encode())

    if not vault.keys.are_in_home:  # Those that share a home see its new key at once.
        await service.bus.client.subscribe(_subject(vault.keys.newest().id), cb=answer)
        await service.bus.client.flush()
    async with service.transaction() as tx:
        await vault.open(tx.db)


async def rotate(service: Service, vault: Vault) -> KeyRotation:
    is_new = await _switch(service, vault)
    count = 0
    while True:
        async with service.transaction() as tx:
            key = await vault.key_in_use(tx.db)
            if not await keys_named(tx.db) - {key.id}:
                break
        moved = sum([await _reencrypt(service, vault, table) for table in ENCRYPTED])
        await asyncio.sleep(0 if moved else 0.05)  # The rest are locked by others.
        count += moved
    log.info("Every secret is encrypted with key %s; %d were moved to it", key.id, count)
    return KeyRotation(
        key=key.id,
        is_new=is_new,
        reencrypted=count,
        old_keys=sorted(vault.keys.held().keys() - {key.id}),
        old_keys_place=vault.keys.old_place,
    )


async def _switch(service: Service, vault: Vault) -> bool:
    """Puts the newest key in use. Says whether it had to be made."""
    async with service.transaction() as tx:
        row = (await tx.db.execute(sa.select(keyring).with_for_update())).one()
        seed, newest = vault.decrypt(row), vault.keys.newest()
        assert seed, "it was read as the gateway started"
        # A rotation that was cut off is finished with its own key.
        is_settled = {row.key_id, *await keys_named(tx.db)} == {newest.id}
        if is_new := vault.keys.are_in_home and is_settled:
            newest = await _renew(vault)
        if newest.id != row.key_id:
            await _check_ready(service, vault, row.key_id, newest)
            await tx.db.execute(sa.update(keyring).values(encrypted(newest, row.id, seed)))
    return is_new


async def _renew(vault: Vault) -> Key:
    try:
        await asyncio.to_thread(vault.keys.renew)
    except OSError as error:
        detail = f"A new key cannot be written to {vault.keys.place}: {error.strerror}."
        raise Refusal("conflict", detail, "The key in use is unchanged.") from None
    return vault.keys.newest()


async def _check_ready(service: Service, vault: Vault, in_use: str, newest: Key) -> None:
    if newest.length < SHORTEST_KEY:
        detail = f"The key in {vault.keys.place} has fewer than {SHORTEST_KEY} characters."
        raise Refusal("conflict", detail, "`openssl rand -hex 32` makes a good one.")
    # NATS itself says so if nobody listens, so a slow replica is not taken for none.
    with service.bus.needed():
        try:
            reply = await service.bus.client.request(_subject(in_use), timeout=_ANSWER_SECONDS)
            who = f"Gateway {reply.data.decode()}"
        except nats.errors.NoRespondersError:
            return
        except nats.errors.TimeoutError:
            who = "A gateway that does not answer"
    hint = "Restart every gateway with the new key, and the old in SKYBUS_OLD_SECRET_KEYS."
    raise Refusal("conflict", f"{who} still has key {in_use} as its SKYBUS_SECRET_KEY.", hint)


async def _reencrypt(service: Service, vault: Vault, table: sa.Table) -> int:
    async with service.transaction() as tx:
        key = await vault.key_in_use(tx.db)
        behind = sa.select(table).where(table.c.key_id.not_in([key.id, LOST])).limit(_BATCH)
        rows = (await tx.db.execute(behind.with_for_update(skip_locked=True))).all()
        for row in rows:
            change = sa.update(table).filter_by(id=row.id)
            if (plain := vault.decrypt(row)) is None:
                log.warning("A damaged row of %s is given up: %s", table.name, row.id)
                await tx.db.execute(change.values(key_id=LOST))
            else:
                await tx.db.execute(change.values(encrypted(key, row.id, plain)))
    return len(rows)


def _subject(key_id: str) -> str:
    return f"skybus.key.{key_id}"
