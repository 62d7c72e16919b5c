"""What Google's REST APIs have in common: routes, strict parsing, paging and errors."""

import base64
import re
import uuid
from collections.abc import Callable
from typing import NamedTuple

from google.protobuf import json_format

COMPUTE, TPU = "compute.googleapis.com", "tpu.googleapis.com"
LINK = "https://www.googleapis.com/compute/v1/"
NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class Route(NamedTuple):
    api: str
    method: str
    verb: str
    pattern: str  # Its named groups are fields of the request.
    request_type: type
    body_field: str | None
    permissions: list[str]
    handle: Callable


class Refusal(Exception):
    """An HTTP error. `reason` goes to errors[], and `cause` to the ErrorInfo."""

    def __init__(self, code, reason, message, *, status=None, cause=None, **metadata):
        super().__init__(message)
        self.code, self.reason, self.message = code, reason, message
        self.status, self.cause, self.metadata = status, cause, metadata

    def to_json(self, api):
        error = {"code": self.code, "message": self.message}
        if api == COMPUTE:
            limited = self.reason.endswith(("Exceeded", "NotConfigured"))
            domain = "usageLimits" if limited else "global"
            error["errors"] = [{"message": self.message, "domain": domain, "reason": self.reason}]
        if api != COMPUTE or self.cause:
            error["status"] = self.status or _STATUSES.get(self.code, "UNKNOWN")
        if self.cause:
            info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.cause}
            metadata = {"service": api, **self.metadata}
            error["details"] = [{**info, "domain": "googleapis.com", "metadata": metadata}]
        return {"error": error}


class Failure(Exception):
    """What ends an operation badly: Compute's codes are words, and TPU's are numbers."""

    def __init__(self, code, message, http_status=400, details=()):
        super().__init__(message)
        self.code, self.message = code, message
        self.http_status, self.details = http_status, list(details)


def require(condition, field, value, why):
    if not condition:
        raise Refusal(400, "invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def require_match(pattern, field, value):
    require(re.fullmatch(pattern, value), field, value, f"Must be a match of regex '{pattern}'")


def not_found(path):
    return Refusal(404, "notFound", f"The resource '{path}' was not found")


def last(path):
    return path.rpartition("/")[2]


def camel(words):
    return "".join(word.title() for word in words.split("_"))


def copy(message):
    return type(message).deserialize(type(message).serialize(message))


def raw(message):
    return message if hasattr(message, "DESCRIPTOR") else type(message).pb(message)


def parse(route, path_fields, query, body):
    request = route.request_type()
    fields = {**path_fields}
    for key, value in query.items():
        if key not in ("$alt", "alt", "prettyPrint"):
            fields[key] = {"true": True, "false": False}.get(value, value)
    try:
        json_format.ParseDict(fields, raw(request))
        target = getattr(raw(request), route.body_field) if route.body_field else raw(request)
        json_format.Parse(body or "{}", target, ignore_unknown_fields=False)
    except json_format.ParseError as error:
        raise Refusal(400, "parseError", f"Invalid JSON payload received. {error}") from None
    _check_enums(raw(request))
    if request_id := fields.get("requestId"):
        require_match("(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "requestId", request_id)
        require(uuid.UUID(request_id).int, "requestId", request_id, "Must not be the zero UUID.")
    return request


def _check_enums(message):
    """Compute types its enums as strings, each beside an enum of the field's name."""
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in value if field.is_repeated else [value]:
                _check_enums(part)
        elif isinstance(value, str):
            enum = message.DESCRIPTOR.enum_types_by_name.get(camel(field.name))
            known = not enum or (value in enum.values_by_name and enum.values_by_name[value].number)
            require(known, field.json_name, value, "Unknown enum value.")


def page(paths, token, size):
    """A token names the last item, so that deletions between pages skip nothing."""
    try:
        after = base64.urlsafe_b64decode(token).decode()
    except ValueError:
        after = ""
    require(not token or after.startswith("projects/"), "pageToken", token, "Invalid token.")
    rest = sorted(path for path in paths if path > after)
    more = len(rest) > size
    return rest[:size], base64.urlsafe_b64encode(rest[size - 1].encode()).decode() if more else None


def parse_filter(text):
    """Returns a predicate, for the part of Compute's two filter languages that is known here."""
    terms = [text] if text else []
    if text.startswith("(") and text.endswith(")"):
        terms = re.split(r"\)\s+(?:AND\s+)?\(", text[1:-1])
    tests, languages = [], set()
    for term in terms:
        match = re.fullmatch(
            r"(name|status|targetLink|labels\.[-\w]+)"
            r"""(?: (eq|ne) ("[^"]*"|'[^']*'|\S+)| ?(=|!=) ?("[^"*]*"|[-\w]+)|:\*)""",
            term,
        )
        require(match, "filter", text, "Invalid list filter expression.")
        field, regex_operator, regex, operator, literal = match.groups()
        if regex_operator:
            pattern = regex.strip("\"'")
            beyond_re2 = re.search(r"\(\?<?[=!>]|\\[1-9Z]", pattern)
            require(not beyond_re2, "filter", text, "Invalid regular expression.")
        else:
            pattern = re.escape(literal.strip('"')) if operator else ".*"
        try:
            tests.append((field, re.compile(pattern), (regex_operator or operator) in ("ne", "!=")))
        except re.error as error:
            require(False, "filter", text, f"Invalid regular expression: {error}.")
        languages.add(bool(regex_operator))
    require(len(languages) < 2, "filter", text, "The two filter languages cannot be mixed.")

    def holds(resource, field, pattern):
        label, field = field.partition(".")[2], field.replace("Link", "_link")
        value = getattr(resource, "labels", {}).get(label) if label else getattr(resource, field)
        return value is not None and bool(pattern.fullmatch(value))

    return lambda resource: all(holds(resource, f, p) != negated for f, p, negated in tests)
