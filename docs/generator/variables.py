"""The environment variables. They are read in many places, so a test compares these tables with
the names in the source."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from docs.generator.clouds import our_clouds
from docs.generator.markdown import code, table
from skybus_shared.environment import CREDENTIAL_VARIABLES, HOST_VARIABLES
from skybus_standalone.server import SERVICE_VARIABLES

OF_CLIENTS = {
    "SKYBUS_HOME": "The standalone server's state, your `config.yaml` and your saved login. By "
    "default `~/.skybus`.",
    "SKYBUS_ENDPOINT": "A gateway to use, whatever [login](../sign-in.md) is saved. `standalone` "
    "is your own.",
    "SKYBUS_TOKEN": "The bearer token for it.",
    "SKYBUS_CA_FILE": "A private authority to trust for it. By default `ca.pem` in the home.",
    "SKYBUS_WORKSPACE": "The default for `--workspace`, before any `active_workspace`.",
    "SKYBUS_GLOBAL_CONFIG": "Your own [layer of settings](../configuration.md), in place of the "
    "usual file.",
    "SKYBUS_PROJECT_CONFIG": "The project's, likewise.",
    "SKYBUS_POSTGRES_BIN": "The Postgres program that a standalone server runs.",
    "SKYBUS_NATS_BIN": "The NATS program that it runs.",
    "SKYBUS_DEBUG": "Shows a traceback for an unexpected error.",
    "HTTPS_PROXY": "With its like, a proxy on the way to any gateway but one on loopback.",
    "NO_COLOR": "Switches colours off.",
    "BROWSER": "What opens the console and sign-in pages.",
}
OF_SERVERS = {
    "SKYBUS_CONFIG": "The server's `config.yaml`, which must then exist. By default the home's.",
    "SKYBUS_DATABASE_URL": "`postgresql://role:password@host/database`.",
    "SKYBUS_<SERVICE>_DATABASE_URL": "One service's own role, as in "
    "`SKYBUS_JOB_CONTROLLER_DATABASE_URL`.",
    "SKYBUS_ADMIN_DATABASE_URL": "If set, it is used first to create those roles and their "
    "schemas.",
    "SKYBUS_NATS_URL": "`nats://user:password@host:port`, with further servers after commas.",
    "SKYBUS_<SERVICE>_NATS_URL": "One process's own [NATS user](../connections.md), as in "
    "`SKYBUS_LOAD_BALANCER_NATS_URL`.",
    "SKYBUS_ADMIN_NATS_URL": "The user that makes streams and consumers.",
    "SKYBUS_SUBSCRIBER_NATS_URL": "What `events credentials` gives out.",
    "SKYBUS_NATS_REPLICAS": "On how many [servers](../replicas.md) each stream is kept: 1, 3 or "
    "5. By default as it is, and 1 for a new one.",
    "SKYBUS_NATS_CA_FILE SKYBUS_NATS_CERT_FILE SKYBUS_NATS_KEY_FILE": "For "
    "[TLS](../connections.md#tls) to NATS.",
    "SKYBUS_TLS_CERT_FILE SKYBUS_TLS_KEY_FILE": "For TLS on the process's own ports.",
    "SKYBUS_OBJECT_STORE": "A folder or a bucket for uploads, saves and logs. By default "
    "`objects/` in the home.",
    "SKYBUS_OBJECT_STORE_*": "[That bucket's keys and address](../server.md#the-object-store).",
    "SKYBUS_LISTEN": "`host:port`, or `fd://N` for an inherited socket. By default "
    "`127.0.0.1:46590` with the gateway, else a free loopback port.",
    "SKYBUS_METRICS_LISTEN": "A second `host:port`, which has the probes and takes `/metrics` off "
    "the first. Set it on a gateway that others reach. With `http://` before it, it has no TLS.",
    "SKYBUS_STOP_SECONDS": "How long open calls may go on after SIGTERM, by default 1. Then "
    "streams are cut, and unanswered calls get 503.",
    "SKYBUS_SERVE_HOST": "What services' endpoints listen on, unless `serve.host` says. By "
    "default `127.0.0.1`.",
    "SKYBUS_SERVE_METRICS_URL": "Where users reach the load balancer's `/metrics`, for `serve "
    "status` to give.",
    "SKYBUS_ADMIN_USER": "The administrator's name. By default the login name.",
    "SKYBUS_ADMIN_TOKEN": "The administrator's bearer token. By default `token` in the home.",
    "SKYBUS_OIDC_CLIENT_SECRET SKYBUS_PROXY_SECRET": "For [signing in](../sign-in.md), in place "
    "of the files that `auth` names.",
    "SKYBUS_SECRET_KEY": "Long random text that encrypts stored secrets. By default `secret.key` "
    "in the home.",
    "SKYBUS_OLD_SECRET_KEYS": "Earlier keys, during a [rotation](../secrets.md#rotating-the-key).",
    "SKYBUS_LOST_SECRET_KEY": "Gives up [a key that is lost](../secrets.md#a-wrong-or-lost-key).",
    "SKYBUS_SHARED": "`false` if only the account that it runs under sends it work. Otherwise "
    "tasks are [kept from its host and credentials](../isolation.md). By default `true`, but for "
    "a standalone server.",
    "SKYBUS_UNSAFE_HOST_JOBS": "`true` lets a shared server run jobs on its own host, as with "
    "`local` and `sim`.",
    "SKYBUS_INSTANCE": "A name that one replica keeps across restarts, to take its leases back at "
    "once.",
    "SKYBUS_DOWNGRADE_AGENTS": "`true` has the provisioner also replace agents of "
    "[a newer release](../upgrades.md#agents).",
    "SKYBUS_PROVIDER_SSH_SEED": "The secret behind cloud nodes' "
    "[SSH keys](../clouds.md#network-and-keys), to keep it out of the database.",
    "SKYBUS_PROVIDER_KUBERNETES_NAMESPACE": "The namespace of the context `in-cluster`.",
    "SKYBUS_STORE_*": "[The keys of a bucket store](../stores.md#addresses-and-credentials).",
    "SKYBUS_LOG_LEVEL": "`debug`, `info` (the default), `warning` or `error`.",
    "OTEL_*": "[OpenTelemetry's own](../troubleshooting.md#sending-traces-to-a-collector).",
}


def blocks() -> Iterator[str]:
    yield "## Environment variables"
    yield (
        "Those that Skybus sets for a script are listed for [every job](../clusters.md#variables) "
        "and for [managed jobs](../managed-jobs.md#variables)."
    )
    yield "### For the command and the SDK"
    yield _table(OF_CLIENTS)
    yield "### For the server"
    yield (
        "`skybus run` reads these, and `SKYBUS_HOME`, as it starts. A standalone server takes "
        "those marked * from your shell, and sets or ignores the others."
    )
    yield _table(OF_SERVERS, marked=(*SERVICE_VARIABLES, *CREDENTIAL_VARIABLES))
    yield "### Handed to a standalone server"
    yield "Each command hands these over, so a change to them needs no restart."
    rows = [("Programs on its host, and jobs on `local`", code(HOST_VARIABLES))]
    rows += [("Providers and stores", code(CREDENTIAL_VARIABLES))]
    rows += [(cloud.title, code(cloud.variables)) for cloud in our_clouds() if cloud.variables]
    yield table(("For", "Variables"), rows)


def _table(variables: dict[str, str], marked: tuple[str, ...] = ()) -> str:
    def mark(name: str) -> str:
        return " *" * any(fnmatchcase(name, pattern) for pattern in marked)

    rows = ((code(key.split()) + mark(key.split()[0]), text) for key, text in variables.items())
    return table(("Variable", "Meaning"), rows)
