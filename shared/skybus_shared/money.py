"""Amounts of money, which are decimals from the price list to the report."""

from decimal import Decimal
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema

# With eight places, a JSON reader's double holds any amount under ten million dollars exactly.
_FINEST = Decimal("1e-8")

Exact = Annotated[
    Decimal, PlainSerializer(float, when_used="json"), WithJsonSchema({"type": "number"})
]


def exact(number: float | None) -> Decimal:
    """The decimal that the number was written as."""
    return Decimal(repr(number or 0))


def rounded(amount: Decimal) -> Decimal:
    return amount.quantize(_FINEST)
