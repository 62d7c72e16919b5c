"""Buckets in tasks, against SeaweedFS and with real FUSE mounts."""
