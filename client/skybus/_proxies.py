"""Which proxy, if any, is on the way to a gateway."""

from urllib.parse import SplitResult, unquote, urlsplit


def is_loopback(url: SplitResult) -> bool:
    host = url.hostname or ""
    is_numbered = host.startswith("127.") and host.replace(".", "").isdigit()
    return is_numbered or host in ("localhost", "::1", "0.0.0.0")


def find_proxy(url: SplitResult) -> SplitResult | None:
    if is_loopback(url):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def proxy_headers(proxy: SplitResult) -> dict[str, str]:
    from base64 import b64encode

    if not proxy.username:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return {"Proxy-Authorization": f"Basic {b64encode(login).decode()}"}
