"""Routes for budgets."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["budgets"])
