"""The way that calls go with no `endpoint`: over TLS, to a host for each service."""

import asyncio
import ssl
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import pytest

from skybus_provisioner.providers.nebius.wire import Wire
from skybus_provisioner.providers.protocol import ProviderError
from tests.certificates import Authority
from tests.infra.clouds.gpu.nebius.key_files import key_file, save
from tests.infra.clouds.gpu.nebius.tenant import pem

DOMAIN = "nebius.test"
# As Nebius's `api` repository lists them.
SERVICES = {
    "tokens.iam": {"TokenExchange"},
    "cpl.iam": {"Profile", "Project"},
    "compute": {"Instance", "Platform", "Operation"},
    "vpc": {"Subnet", "SecurityGroup", "SecurityRule", "Operation"},
    "quota-dispatcher.billing-cpl": {"QuotaAllowance"},
    "capacity-advisor.billing-cpl": {"ResourceAdvice"},
    "api.calculator.billing-data-plane": {"Calculator"},
}


@asynccontextmanager
async def proxy_to(cloud, authority):
    """Ends TLS for any host. Gives the variables to use it, and the hosts by the port it uses."""
    tls, hosts, writers = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), {}, []
    tls.load_cert_chain(*authority.issue("nebius", *(f"{each}.{DOMAIN}" for each in SERVICES)))
    tls.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with suppress(OSError):
            while content := await reader.read(1 << 16):
                writer.write(content)
        writer.transport.abort()

    async def tunnel(reader, writer):
        target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError):
            await writer.start_tls(tls)
            answers, calls = await asyncio.open_connection(*cloud.url[7:].split(":"))
            hosts[calls.get_extra_info("sockname")[1]] = target
            await asyncio.gather(copy(reader, calls), copy(answers, writer))

    def accept(reader, writer):
        writers.append(writer)
        tunnels.create_task(tunnel(reader, writer))

    async with asyncio.TaskGroup() as tunnels:
        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        url = "http://{}:{}".format(*server.sockets[0].getsockname())
        try:
            yield {"https_proxy": url, "NEBIUS_ENDPOINT": f"{DOMAIN}:443"}, hosts
        finally:
            server.close()
            for writer in writers:
                writer.transport.abort()


async def test_each_service_is_called_at_its_own_host_through_the_proxy(cloud, driver, tmp_path):
    authority, called = Authority(tmp_path / "tls"), defaultdict(set)
    save(tmp_path, {"credentials.json": key_file(pem())})
    async with proxy_to(cloud, authority) as (environ, hosts):
        driver.rebuild(environ | {"SSL_CERT_FILE": authority.file}, endpoint=None)
        assert (await driver.provider.audit([None])).offers
        await driver.launch()
        await driver.remove_all()
    for port, method in cloud.callers:
        called[hosts[port]].add(method.partition(".")[0])
    assert called == {f"{name}.{DOMAIN}:443": each for name, each in SERVICES.items()}


async def test_nothing_goes_to_a_host_that_is_not_trusted(cloud, tmp_path):
    async with proxy_to(cloud, Authority(tmp_path / "tls")) as (environ, _):
        wire = Wire(environ["NEBIUS_ENDPOINT"], None, environ)
        with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
            await wire.send("Profile.Get", {}, {})
        await wire.close()
    assert not cloud.callers
