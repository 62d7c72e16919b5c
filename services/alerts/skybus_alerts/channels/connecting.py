"""What HTTP and SMTP share: whom to trust, and saying why a connection failed."""

import asyncio
import os
import socket
import ssl

from skybus_alerts.records import Unreachable
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.spec.errors import Invalid


async def tls_context(settings: Alerts) -> ssl.SSLContext:
    context = await asyncio.to_thread(ssl.create_default_context)
    if settings.ca_file:
        try:
            context.load_verify_locations(settings.ca_file.expanduser())
        except OSError:
            raise Invalid(f"{settings.ca_file} is missing, or holds no certificate") from None
    return context


def failure(error: BaseException) -> Unreachable:
    """In the system's words, as a library's may quote the address."""
    why = f"the connection failed ({type(error).__name__})"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = f"its certificate is not trusted: {cause.verify_message}"
        elif isinstance(cause, ssl.SSLError):
            why = f"TLS failed ({cause.reason})"
        elif isinstance(cause, socket.gaierror):
            why = "its host's name is not known"
        elif isinstance(cause, OSError) and cause.errno:
            why = os.strerror(cause.errno).lower()
        else:
            cause = cause.__cause__ or cause.__context__
            continue
        break
    return Unreachable(why)
