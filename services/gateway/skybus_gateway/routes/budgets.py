"""Routes for budgets."""

from typing import Annotated

from fastapi import APIRouter, Query

from skybus_gateway.api.context import Administering, BudgetName, Limit, Reading
from skybus_shared.contracts import budgets
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.budgets import Budget, BudgetTerms

router = APIRouter(prefix="/v1/budgets", tags=["budgets"])


@router.get("")
async def list_budgets(
    call: Reading,
    all_users: Annotated[bool, Query(description="For an admin: everyone's.")] = False,
    after: BudgetName | None = None,
    limit: Limit = 100,
) -> Page[Budget]:
    """Those that bind the caller in this workspace."""
    if all_users:
        call.require("administer")
    ownership = call.caller.ownership()
    query = budgets.ListBudgets(**ownership, everyones=all_users, after=after, limit=limit)
    return await call.ask(query)


@router.get("/{name}")
async def get_budget(call: Administering, name: BudgetName) -> Budget:
    """Its terms, and how much of them is used."""
    query = budgets.ListBudgets(**call.caller.ownership(), everyones=True, name=name, limit=1)
    return (await call.ask(query)).items[0]


@router.put("/{name}")
async def set_budget(call: Administering, name: BudgetName, terms: BudgetTerms) -> Budget:
    """Create a budget, or replace its terms. What was spent earlier in the period counts."""
    identity = call.gateway.identity
    async with call.gateway.service.connection() as db:
        if terms.scope == "workspace":
            await identity.workspaces.require(db, terms.target)
        else:
            user = await identity.users.get(db, terms.target.lower())
            terms = terms.model_copy(update={"target": user.name})
    call.note(**terms.model_dump(mode="json", exclude_none=True))
    return await call.ask(budgets.SetBudget(**call.caller.ownership(), name=name, terms=terms))


@router.delete("/{name}")
async def delete_budget(call: Administering, name: BudgetName) -> Budget:
    """What waits in its queue goes ahead."""
    return await call.ask(budgets.DeleteBudget(**call.caller.ownership(), name=name))
