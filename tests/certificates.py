"""A private authority, and certificates of its making for loopback."""

import ssl
from typing import NamedTuple

import trustme


class Pair(NamedTuple):
    certificate: str
    key: str

    def settings(self, prefix):
        return {f"{prefix}_CERT_FILE": self.certificate, f"{prefix}_KEY_FILE": self.key}


class Authority:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._authority = folder, trustme.CA()
        self.file = str(folder / "ca.pem")
        self._authority.cert_pem.write_to_path(self.file)

    def issue(self, name, *hosts):
        issued = self._authority.issue_cert(*hosts or ("127.0.0.1", "localhost"))
        pair = Pair(str(self._folder / f"{name}.pem"), str(self._folder / f"{name}.key"))
        issued.cert_chain_pems[0].write_to_path(pair.certificate)
        issued.private_key_pem.write_to_path(pair.key)
        (self._folder / f"{name}.key").chmod(0o600)
        return pair

    def trust(self):
        return ssl.create_default_context(cafile=self.file)
