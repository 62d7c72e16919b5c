"""The kinds of bucket store, and how their buckets are written. Pure."""

import re
from typing import NamedTuple

from skybus_shared.spec.errors import Invalid, did_you_mean, quote

MAX_PATH_BYTES = 1024  # Of an object's key, on S3, GCS and Azure alike.


class Kind(NamedTuple):
    scheme: str
    cloud: str  # Whose machines are near it, and whose egress price applies.


KINDS = {
    "s3": Kind("s3", "aws"),
    "gcs": Kind("gs", "gcp"),
    "azure": Kind("az", "azure"),
    "r2": Kind("r2", "cloudflare"),
    "nebius": Kind("nebius", "nebius"),
    "oci": Kind("oci", "oci"),
    "ibm": Kind("cos", "ibm"),
    "coreweave": Kind("cw", "coreweave"),
    "vastdata": Kind("vastdata", "vastdata"),
    "hf": Kind("hf", "huggingface"),
}
_BY_SCHEME = {kind.scheme: name for name, kind in KINDS.items()} | {"gcs": "gcs"}
_AZURE = re.compile(r"https://([a-z0-9]{3,24})\.blob\.core\.windows\.net/(.*)", re.S)
_HF_BUCKETS = "buckets/"  # Any other hf:// URL is a model, a data set or a space.
_OWN_STORE = re.compile(r"s3/[a-z0-9][-a-z0-9_]{0,62}")
_WORD = r"[A-Za-z0-9][-A-Za-z0-9._]{0,221}"
_NEW_NAME = re.compile(r"(?!.*\.\.)[a-z0-9][-a-z0-9._]{1,61}[a-z0-9]")


class Address(NamedTuple):
    """A bucket, or a path in one."""

    store: str  # A kind, or `s3/NAME` for an endpoint that config.yaml names.
    bucket: str
    path: str = ""  # With no slash at either end.
    site: str | None = None  # If the URL says: the storage account on Azure, the region on IBM.

    def __str__(self) -> str:
        inside = "/".join(filter(None, (self.bucket, self.path)))
        if self.store == "azure" and self.site:
            return f"https://{self.site}.blob.core.windows.net/{inside}"
        site = f"{self.site}/" if self.site else _HF_BUCKETS * (self.store == "hf")
        return f"{KINDS[kind_of(self.store)].scheme}://{site}{inside}"


def kind_of(store: str) -> str:
    return store.partition("/")[0]


def store_named(text: str) -> str:
    store = text.lower()
    if store in KINDS or _OWN_STORE.fullmatch(store):
        return store
    listed = f"Choose from {', '.join(KINDS)}, or s3/NAME for an endpoint of your own."
    raise Invalid(f"{quote(text)} is not a store", did_you_mean(store, KINDS) or listed)


def address_of(url: str, store: str | None = None) -> Address:
    """`store` is what the task says beside the URL, if anything."""
    scheme, _, rest = url.partition("://")
    kind, site = _BY_SCHEME.get(scheme.lower()), None
    if azure := _AZURE.fullmatch(url):
        kind, site, rest = "azure", azure[1], azure[2]
    elif kind is None:
        schemes = ", ".join(f"{each.scheme}://" for each in KINDS.values())
        hint = f"Those begin with {schemes}. Fetch anything else in `setup`."
        raise Invalid(f"{quote(scheme + '://')} is not a bucket's URL", hint)
    elif kind == "ibm":
        site, _, rest = rest.partition("/")
        if not (re.fullmatch(r"[a-z0-9-]{2,30}", site) and rest):
            raise Invalid(f"{quote(url)} has no region", "Write cos://REGION/BUCKET.")
    elif kind == "hf" and not rest.startswith(_HF_BUCKETS):
        hint = "A bucket is hf://buckets/OWNER/NAME. Fetch a model or a data set in `setup`."
        raise Invalid("only buckets can be reached on Hugging Face", hint)
    if store and kind_of(store) != kind:
        raise Invalid(f"{quote(url)} is not on {store}", "Leave out `store`.")
    if "?" in rest:  # It may be a signature, so it is not repeated.
        raise Invalid("a bucket's URL cannot have a query", "Give the server the credentials.")
    bucket, path = _split(rest.removeprefix(_HF_BUCKETS), 2) if kind == "hf" else _split(rest, 1)
    return Address(store or kind, bucket, path, site)


def new_bucket(name: str, store: str | None) -> tuple[str, str]:
    """The bucket and the path of a `name`, which may go on with a sub-path."""
    bucket, path = _split(name, 2 if store == "hf" else 1)
    if store != "hf" and not _NEW_NAME.fullmatch(bucket):
        hint = "Use 3 to 63 lower-case letters, digits, '-' and '.'."
        raise Invalid(f"{quote(bucket)} cannot be a bucket's name", hint)
    return bucket, path


def _split(text: str, words: int) -> tuple[str, str]:
    parts = text.rstrip("/").split("/")
    bucket, path = "/".join(parts[:words]), "/".join(parts[words:])
    if not re.fullmatch("/".join([_WORD] * words), bucket):
        raise Invalid(f"{quote(bucket)} is not a bucket's name")
    if {"", ".", ".."} & set(parts) or not path.isprintable():
        raise Invalid(f"{quote(path)} is not a path in a bucket", "Leave out '.', '..' and '//'.")
    if len(path.encode()) > MAX_PATH_BYTES:
        raise Invalid(f"a path in a bucket has at most {MAX_PATH_BYTES} bytes")
    return bucket, path
