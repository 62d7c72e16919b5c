"""Keeps the ledger of what each node has cost."""
