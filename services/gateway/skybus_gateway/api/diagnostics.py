"""Routes for traces, dead letters and the support bundle."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["diagnostics"])
