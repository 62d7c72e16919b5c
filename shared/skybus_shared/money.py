"""Amounts of money, which are decimals from the price list to the report."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema

# With eight places, a JSON reader's double holds any amount under ten million dollars exactly.
_FINEST = Decimal("1e-8")
_MICROSECOND = timedelta(microseconds=1)

Exact = Annotated[
    Decimal, PlainSerializer(float, when_used="json"), WithJsonSchema({"type": "number"})
]


def exact(number: float | None) -> Decimal:
    """The decimal that the number was written as."""
    return Decimal(repr(number or 0))


def rounded(amount: Decimal) -> Decimal:
    return amount.quantize(_FINEST)


def hours_in(span: timedelta) -> Decimal:
    return Decimal(span // _MICROSECOND) / 3_600_000_000
