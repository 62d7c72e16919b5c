"""Prints each job that ends, and goes on where it left off. It needs only `pip install nats-py`.

NATS_URL=$(skybus events credentials) python subscriber.py
"""

import asyncio
import json
import os

import nats
from nats.js.api import ConsumerConfig

NAME = "job-printer"  # NATS remembers under this name what has been acknowledged.
SUBJECTS = ["skybus.evt.job.*", "skybus.evt.managed_job.*"]


def handle(event: dict) -> None:
    job = event["data"]
    if job["ended_at"] and not event["type"].endswith(".changed"):
        print(event["id"], event["type"], job["id"], repr(job["name"]), flush=True)


async def main() -> None:
    connection = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    config = ConsumerConfig(filter_subjects=SUBJECTS, ack_wait=5)
    while True:
        try:
            # This makes the consumer if it is missing, as after the server's data was wiped.
            events = await connection.jetstream().pull_subscribe(
                "", NAME, stream="SKYBUS_PUBLIC_EVENTS", config=config
            )
            try:
                while True:
                    for message in await events.fetch(timeout=5):
                        handle(json.loads(message.data))
                        await message.ack()  # After the work, so that a crash loses nothing.
            finally:
                await events.unsubscribe()
        except (nats.errors.Error, TimeoutError):  # No event for a while, or the server is away.
            await asyncio.sleep(0.2)


asyncio.run(main())
