"""The commands under `serve`."""
