"""Routes for what work has cost."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["costs"])
