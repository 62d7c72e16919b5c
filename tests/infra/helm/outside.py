"""What the chart must be given: Postgres, NATS and a bucket, each on this machine with TLS."""

import os
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import trustme
from dotenv import dotenv_values

from skybus_standalone import builds
from tests.buckets import bucket_server
from tests.infra.beds import run
from tests.infra.helm.image import ROOT
from tests.waiting import until

# Postgres refuses root, which goes by another number in there.
NOT_ROOT = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
ADMIN, ADMIN_PASSWORD = "operator", "p@ss/word:#1"
# As on a hosted Postgres, the administrator is no superuser.
SET_UP = f"""
CREATE ROLE {ADMIN} LOGIN CREATEROLE PASSWORD '{ADMIN_PASSWORD}';
CREATE DATABASE skybus OWNER {ADMIN};
"""
NATS = """
listen: "{host}:4222"
tls {{cert_file: tls.crt, key_file: tls.key, ca_file: ca.crt, verify: true, timeout: 30}}
authorization {{timeout: 30}}
jetstream {{store_dir: ".", sync_interval: always, max_file_store: 1TB}}
include accounts.conf
"""


class Outside:
    """One certificate serves every server, and the clients of NATS."""

    def __init__(self, folder, host, postgres_programs, more_hosts):
        self.folder, self.host, self._programs = folder, host, postgres_programs
        authority = trustme.CA()
        certificate = authority.issue_cert(host, *more_hosts)
        authority.cert_pem.write_to_path(folder / "ca.crt")
        certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        certificate.private_key_pem.write_to_path(folder / "tls.key")
        (folder / "tls.key").chmod(0o600)
        run(ROOT / "deploy/make-secrets", folder / "skybus.env")
        made = dotenv_values(folder / "skybus.env")
        self.nats_passwords = {k: v for k, v in made.items() if k.startswith("SKYBUS_NATS_")}

    def __enter__(self):
        served = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        served.load_cert_chain(self.folder / "tls.crt", self.folder / "tls.key")
        with ExitStack() as stack:
            stack.enter_context(self._postgres())
            stack.enter_context(self._nats())
            self.buckets = stack.enter_context(bucket_server(served, self.host))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _postgres(self):
        data = self.folder / "postgres"
        run(*NOT_ROOT, self._programs / "initdb", "--no-sync", "--encoding=UTF8", data)
        (data / "pg_hba.conf").write_text("hostssl all all all scram-sha-256\n")
        server = [*NOT_ROOT, self._programs / "postgres"]
        run(*server, "--single", "-D", data, "postgres", input=SET_UP)
        files = [
            f"--ssl_{kind}_file=../tls.{end}" for kind, end in [("cert", "crt"), ("key", "key")]
        ]
        options = ["-h", self.host, "-k", "", "--max_connections=200", "--ssl=on", *files]
        return self._running("postgres", [*server, "-D", data, *options], 5432, {})

    def _nats(self):
        (self.folder / "nats.conf").write_text(NATS.format(host=self.host))
        (self.folder / "accounts.conf").symlink_to(ROOT / "deploy/nats/accounts.conf")
        command = [builds.find_nats(os.environ), "--config", "nats.conf"]
        return self._running("nats", command, 4222, self.nats_passwords)

    @contextmanager
    def _running(self, name, command, port, environ):
        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as caller:
                return caller.connect_ex((self.host, port)) == 0

        log, environ = self.folder / f"{name}.log", {"PATH": os.defpath, **environ}
        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=self.folder, env=environ, stderr=output) as process,
        ):
            try:
                until(listens)
                yield
            finally:
                process.send_signal(signal.SIGINT)
