"""E-mail, through the admin's SMTP server."""

from collections.abc import Sequence
from contextlib import suppress
from email import policy
from email.message import EmailMessage

import aiosmtplib

from skybus_alerts import wording
from skybus_alerts.channels.connecting import failure, tls_context
from skybus_alerts.records import Letter, Rejected, Unreachable
from skybus_shared.runtime.alert_config import Alerts
from skybus_shared.runtime.config_values import reveal

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


async def send(letter: Letter, addresses: Sequence[str], settings: Alerts) -> None:
    smtp, left = settings.smtp, [each for each in addresses if each not in letter.reached]
    assert smtp is not None
    if not left:
        return
    password = reveal(smtp.password) if smtp.password else None
    server = aiosmtplib.SMTP(
        hostname=smtp.host,
        port=smtp.port or _PORTS[smtp.security],
        username=smtp.username,
        password=password,
        use_tls=smtp.security == "tls",
        start_tls=smtp.security == "starttls",
        tls_context=None if smtp.security == "none" else await tls_context(settings),
    )
    try:
        await server.connect()
        refused, _ = await server.send_message(
            compose(letter, smtp.sender, addresses), recipients=left
        )
        with suppress(aiosmtplib.SMTPException, OSError):
            await server.quit()
    except aiosmtplib.SMTPAuthenticationError as error:  # Its words may quote what was sent.
        raise Unreachable(f"it refused the username or password ({error.code})") from None
    except aiosmtplib.SMTPRecipientsRefused as error:
        why = "; ".join(f"{each.recipient}: {_answer(each)}" for each in error.recipients[:3])
        raise (Rejected(why) if letter.reached else Unreachable(why)) from None
    except aiosmtplib.SMTPResponseException as error:
        is_its_own = isinstance(error, aiosmtplib.SMTPDataError) and error.code >= 500
        raise (Rejected if is_its_own else Unreachable)(_answer(error)) from None
    except (OSError, ValueError) as error:
        raise failure(error) from None
    except aiosmtplib.SMTPException as error:  # Such as a server that offers no STARTTLS.
        raise Unreachable(wording.one_line(error.message, 200)) from None
    finally:
        server.close()
    if refused:
        why = "; ".join(f"{name}: {_answer(answer)}" for name, answer in list(refused.items())[:3])
        raise Rejected(why, reached=[each for each in left if each not in refused])


def compose(letter: Letter, sender: str, addresses: Sequence[str]) -> EmailMessage:
    message = EmailMessage(policy.SMTP)
    message["From"], message["To"] = f"Skybus <{sender}>", ", ".join(addresses)
    # `=?` opens an encoded word, which could hold a line break.
    subject = wording.one_line(wording.headline(letter.notices), 150).replace("=?", "= ?")
    message["Subject"] = f"[Skybus] {subject}"
    message["Date"] = letter.created_at
    message["Message-ID"] = f"<{letter.id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    lines = [*map(wording.line, letter.notices), "", f"Skybus message {letter.id}"]
    message.set_content("\n".join(lines), cte="quoted-printable")
    return message


def _answer(said: aiosmtplib.SMTPResponseException | aiosmtplib.SMTPResponse) -> str:
    return f"it answered {said.code} {wording.one_line(said.message, 200)}"
