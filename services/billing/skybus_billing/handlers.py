"""What billing records for each event."""

from skybus_billing import store
from skybus_shared.contracts.inventory import UsageEvent
from skybus_shared.runtime.transaction import Transaction


async def note_usage(tx: Transaction, event: UsageEvent) -> None:
    await store.add_interval(tx.db, event.data)
