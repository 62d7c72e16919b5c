"""From a task file to what the serve-controller needs of a service. Pure."""

import re
from collections.abc import Mapping

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import SecretStr

from skybus_gateway.translation import submissions, support
from skybus_shared.contracts import serving
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.pools import Mould
from skybus_shared.contracts.serving import Balancing, Probe, ReplicaScaling, Revision
from skybus_shared.spec import LoadBalancer, ReplicaPolicy, Resources, Service, Task, fill_secrets

_SPOT_KEYS = "base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer"
_LAUNCH_SECONDS = 3600  # For a machine, and for `setup`.
_TOKEN = re.compile(r"[!-~]{1,4096}")


def check(task: Task, workspace: str) -> list[str]:
    """Returns warnings."""
    if not task.run:
        raise Refusal("invalid", "A service needs `run`, the command that starts its server.")
    warnings = support.check(task, workspace, "replica")
    port, scaling = _port_of(task), scaling_of(task)
    if not any(wanted.use_spot for wanted in task.resources):
        written = (key for key in _SPOT_KEYS if getattr(scaling, key))
        warnings += [f"replica_policy.{key} has no effect without use_spot." for key in written]
    if scaling.max_replicas == 0:
        warnings.append("It may have no replica, so no request wakes it. See max_replicas.")
    is_local = {wanted.cloud for wanted in task.resources} <= {None, "local", "sim"}
    insists = re.search(rf"\b{port}\b", task.run) and not _is_told_its_port(task)
    if is_local and insists and scaling.max_replicas > 1 and not _gpus(task):
        warnings.append(
            f"Replicas that share a host cannot all listen on port {port}. "
            "There, have the server listen on $SKYBUS_SERVE_PORT."
        )
    return warnings


def revision_of(
    task: Task,
    uploads: Mapping[str, str],
    *,
    secrets_id: str | None,
    secrets_digest: str | None,
    free_only: bool,
) -> Revision:
    section, port, own_id = _section(task), _port_of(task), secrets_id or ""
    assert section.readiness_probe is not None
    # Open to all, the port would be a way round the load balancer's token.
    closed = task.model_copy(update={"resources": [_without(r, port) for r in task.resources]})
    mould = Mould(
        demand=submissions.demand_of(closed, None, uploads),
        program=submissions.program_for(task, own_id, uploads, launching=True, with_setup=True),
        registry=submissions.registry_account(task, own_id),
        hooks=submissions.hooks_of(task, own_id),
        secrets_digest=secrets_digest,
    )
    balancing = (section.load_balancer or LoadBalancer()).model_dump(exclude_none=True) | {
        "policy": section.load_balancing_policy,
        "has_tls": section.tls is not None,
        "has_token": section.bearer_token is not None,
    }
    probe = Probe.model_validate(dict(section.readiness_probe.with_defaults()))
    patience = section.update_timeout_seconds or probe.initial_delay_seconds + _LAUNCH_SECONDS
    return Revision(
        mould=mould,
        port=port,
        reads_its_port=_is_told_its_port(task),
        probe=probe,
        scaling=scaling_of(task),
        balancing=Balancing.model_validate(balancing),
        update_timeout_seconds=patience,
        secrets_id=secrets_id,
        free_only=free_only,
    )


def scaling_of(task: Task) -> ReplicaScaling:
    section = _section(task)
    policy = section.replica_policy or ReplicaPolicy(min_replicas=section.replicas or 0)
    written = policy.model_dump(exclude_none=True)
    return ReplicaScaling.model_validate({"max_replicas": policy.min_replicas} | written)


def balancer_secrets(
    task: Task, secrets: Mapping[str, SecretStr], key: SecretStr | None, certificate: str | None
) -> dict[str, SecretStr]:
    section, found = _section(task), {}
    if section.bearer_token is not None:
        values = {name: value.get_secret_value() for name, value in secrets.items()}
        token = fill_secrets(section.bearer_token, values).strip()
        if re.match(r"\$\{?[A-Za-z_]", section.bearer_token) and token == section.bearer_token:
            detail = "service.bearer_token names a variable that is in neither secrets nor envs."
            raise Refusal("invalid", detail, "Add it to `secrets`, and pass it with --secret.")
        if not _TOKEN.fullmatch(token):
            detail = "service.bearer_token must be 1 to 4,096 ASCII characters, with no spaces."
            raise Refusal("invalid", detail)
        found[serving.BEARER_TOKEN] = SecretStr(token)
    if section.tls and key and certificate:
        _check_pair(key, certificate)
        found |= {serving.TLS_KEY: key, serving.TLS_CERTIFICATE: SecretStr(certificate)}
    elif section.tls or key or certificate:
        detail = "service.tls, and the contents of its two files, need each other."
        hint = "The CLI and the SDK send them. Over HTTP, give tls_key and tls_certificate."
        raise Refusal("invalid", detail, hint)
    return found


def _check_pair(key: SecretStr, certificate: str) -> None:
    try:
        private = load_pem_private_key(key.get_secret_value().encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        detail = "service.tls.keyfile is not a PEM private key without a passphrase."
        raise Refusal("invalid", detail, "`openssl pkey -in KEY -out NEW` makes one.") from None
    try:
        public = x509.load_pem_x509_certificates(certificate.encode())[0].public_key()
    except (ValueError, UnsupportedAlgorithm):
        raise Refusal("invalid", "service.tls.certfile holds no PEM certificate.") from None
    if isinstance(public, RSAPublicKey) and public.key_size < 2048:
        raise Refusal(
            "invalid", "service.tls has an RSA key of under 2,048 bits, which TLS refuses."
        )
    if public != private.public_key():
        detail = "service.tls.keyfile is not the key of the first certificate in certfile."
        raise Refusal("invalid", detail)


def _section(task: Task) -> Service:
    return (task.service or Service()).with_defaults()


def _port_of(task: Task) -> int:
    """0 if any will do."""
    if task.service and task.service.ports:
        return task.service.ports
    opened = {port for wanted in task.resources for port in wanted.ports}
    if len(opened) == 1 and (only := min(opened)).isdigit():
        return int(only)
    if _is_told_its_port(task):
        return 0
    detail = f"The task {'has several ports' if opened else 'names no port'}."
    raise Refusal("invalid", detail, "Give the one that its server listens on as service.ports.")


def _is_told_its_port(task: Task) -> bool:
    return "_SERVE_PORT" in f"{task.setup} {task.run}"


def _gpus(task: Task) -> bool:
    return any(wanted.accelerators for wanted in task.resources)


def _without(wanted: Resources, port: int) -> Resources:
    left = []
    for written in wanted.ports:
        first, _, last = written.partition("-")
        low, high = int(first), int(last or first)
        spans = (low, min(high, port - 1)), (max(low, port + 1), high)
        left += [f"{a}-{b}" if a < b else str(a) for a, b in spans if a <= b]
    return wanted.model_copy(update={"ports": left})
