"""The object store, for uploads, saves and log segments: a folder, or a bucket on S3 or GCS."""

from pathlib import Path

from skybus_shared.runtime.objects.folder import FolderStore
from skybus_shared.runtime.objects.store import PATIENCE_SECONDS, ObjectStore, StoreError
from skybus_shared.runtime.settings import Settings

__all__ = ["PATIENCE_SECONDS", "ObjectStore", "StoreError", "open_store", "upload_key"]


def upload_key(workspace: str, digest: str) -> str:
    return f"uploads/{workspace}/{digest[:2]}/{digest}"


def open_store(settings: Settings) -> ObjectStore:
    """Contacts nothing. A process has one client for a bucket, however often it asks."""
    place = settings.environ.get("SKYBUS_OBJECT_STORE") or ""
    if "://" not in place:
        return FolderStore(Path(place or settings.home.objects))
    from skybus_shared.runtime.objects import dialling  # Most servers never load obstore.

    return dialling.open_bucket(dialling.Address.from_environment(settings.environ))
