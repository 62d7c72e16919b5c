"""Budgets: what each user and workspace may spend and hold."""
