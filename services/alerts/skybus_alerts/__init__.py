"""Tells people of the events that matter to them."""
