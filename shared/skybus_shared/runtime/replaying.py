"""Settles a dead letter, in the service that set it aside: nobody else sees its message again."""

import logging

from skybus_shared.contracts.base import Owned, Refusal, title_of
from skybus_shared.contracts.dead_letters import DeadLetter, Outcome, Settled, SettleDeadLetter
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.database import is_outage
from skybus_shared.runtime.dead_letters import MARK, Letter, Shelf, cause_of
from skybus_shared.runtime.inbox import Inbox
from skybus_shared.runtime.leases import OpenTransaction
from skybus_shared.runtime.telemetry import Tracing
from skybus_shared.runtime.transaction import Transaction

log = logging.getLogger(__name__)


async def settle(bus: Bus, asker: Owned, number: int, *, replay: bool) -> Settled:
    """Hands the letter to its service, and then takes it off the shelf."""
    shelf = Shelf(bus)
    with bus.needed():
        letter = await shelf.get(number)
    order = SettleDeadLetter(
        **asker.ownership(),
        letter=letter.about,
        key=letter.key,
        body=letter.body if replay else b"",
        traceparent=letter.traceparent,
        replay=replay,
    )
    settled = await bus.ask(order)
    with bus.needed():
        await shelf.remove(letter)
    return settled


class Settler:
    def __init__(self, inbox: Inbox, tracing: Tracing, transaction: OpenTransaction) -> None:
        self._inbox = inbox
        self._tracing = tracing
        self._transaction = transaction

    async def __call__(self, order: SettleDeadLetter) -> Settled:
        letter = Letter(order.letter, order.key, order.body, order.traceparent)
        outcome: Outcome = "discarded"
        async with self._transaction() as tx:
            if not await tx.receive([f"{MARK}settled-{letter.key}"]):
                outcome = "settled_before"  # By another caller, or just before a crash.
            elif order.replay:
                outcome = await self._replay(tx, letter)
                letter.announce(tx, "replayed")
            else:
                letter.announce(tx, "discarded")
        return Settled(letter=letter.about, outcome=outcome)

    async def _replay(self, tx: Transaction, letter: Letter) -> Outcome:
        about = letter.about
        _refuse_if_answered(about, about.request_id)
        try:
            handler, messages = self._inbox.open(about.subject, letter.body)
        except Exception as error:
            raise _failed_again(about, cause_of(error)) from None
        _refuse_if_answered(about, getattr(messages[0], "request_id", None))
        if about.message_id and not await tx.receive([about.message_id]):
            return "not_needed"
        if not self._inbox.wants(about.subject, messages[0]):
            return "not_needed"
        try:
            with self._tracing.span(f"replay {type(messages[0]).__name__}", letter.traceparent):
                for message in messages:
                    await handler(tx, message)
        except Refusal as refusal:
            raise _failed_again(about, refusal.problem.detail.rstrip(".")) from None
        except Exception as error:
            if is_outage(error):
                raise
            log.exception("The replay of dead letter %d failed", about.id)
            raise _failed_again(about, cause_of(error)) from None
        return "handled"


def _refuse_if_answered(letter: DeadLetter, request_id: str | None) -> None:
    """Later commands have passed it, and the name in a `down` may mean another cluster by now."""
    if request_id:
        raise Refusal(
            "conflict",
            f"Dead letter {letter.id} is the command of request {request_id[:8]}, which has ended. "
            "Later commands have passed it, so a replay could undo them.",
            f"Send the command anew, and run `skybus dead-letters discard {letter.id}`.",
        )


def _failed_again(letter: DeadLetter, cause: str) -> Refusal:
    detail = f"The {title_of(letter.service)} still cannot handle dead letter {letter.id}: {cause}."
    return Refusal("conflict", detail, "It is kept. Mend the cause, or discard it.")
