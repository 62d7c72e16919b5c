"""The rules behind signing in, and behind the limits on callers."""

from ipaddress import ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_gateway import addresses
from skybus_gateway.identity import flows, people
from skybus_gateway.limits.counting import Buckets
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.auth_config import Oidc
from skybus_shared.runtime.config import Config
from skybus_shared.spec import SpecError, load_settings

PROXIES = [ip_network("10.0.0.0/8")]
CLIENTS = {
    "no proxy": ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
    "one proxy": ("10.0.0.1", "198.51.100.1", "198.51.100.1"),
    "two proxies, and a made-up start": ("10.0.0.1", "10.9.9.9, 192.0.2.1, 10.0.0.2", "192.0.2.1"),
    "a port, as Azure writes it": ("10.0.0.1", "192.0.2.1:5000", "192.0.2.1"),
    "IPv6 with a port": ("10.0.0.1", "[2001:db8::1]:5000", "2001:db8::1"),
    "a socket for both families": ("::ffff:10.0.0.1", "192.0.2.1", "192.0.2.1"),
    "nonsense": ("10.0.0.1", "192.0.2.1, unknown", "10.0.0.1"),
    "a job": ("job:1", "192.0.2.1", "job:1"),
}


@pytest.mark.parametrize(("peer", "forwarded", "client"), CLIENTS.values(), ids=list(CLIENTS))
def test_who_is_behind_the_proxies(peer, forwarded, client):
    assert addresses.client_of(peer, forwarded, PROXIES) == client


def test_an_ipv6_network_counts_as_one_address():
    sites = map(addresses.site_of, ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"])
    assert len(set(sites)) == 2


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.floats(0, 2), max_size=60), st.integers(1, 5))
def test_a_bucket_keeps_to_its_rate_and_its_advice_is_good(pauses, burst):
    buckets, now = Buckets(), 0
    for taken, pause in enumerate(pauses):
        now += pause
        if wait := buckets.take("ann", now, per_second=0.5, burst=burst):
            assert taken >= burst
            assert buckets.take("ann", now + wait / 2, per_second=0.5, burst=burst) or wait < 1e-9
            now += wait + 1e-9
            assert not buckets.take("ann", now, per_second=0.5, burst=burst)
        assert taken + 1 <= burst + now * 0.5 + 1e-6


def test_a_flood_of_addresses_takes_bounded_memory_and_frees_no_busy_one():
    buckets = Buckets(most_keys=10)
    buckets.take("busy", 0, per_second=1, burst=1)
    for stranger in range(100):
        buckets.take(stranger, 0, per_second=1, burst=1)
        assert buckets.take("busy", 0, per_second=1, burst=1) == 1
    assert len(buckets) == 10


@pytest.mark.parametrize(
    "text", ["https://a.test", "//a.test", "/\\a.test", "/\t/a.test", "@a.test", "/a\r\nB: c", ""]
)
def test_a_sign_in_leads_nowhere_else(text):
    assert flows.local_path(text) == flows.HOME


OIDC = Oidc(
    issuer="https://id.test", client_id="a", allowed_domains=["Corp.test"], allowed_groups=["ml"]
)
GOOD = {"sub": "1", "email": "Kay@corp.TEST", "email_verified": True, "groups": ["hr", "ml"]}
CLAIMS = {
    "as it should be": ({}, None),
    "as Cognito and ADFS write them": ({"email_verified": "true", "groups": "ml"}, None),
    "false as text": ({"email_verified": "false"}, "not verified"),
    "nothing said of it": ({"email_verified": None}, "not verified"),
    "no address": ({"email": None}, "no e-mail"),
    "two domains": ({"email": "kay@evil.test@corp.test"}, "no e-mail"),
    "a domain that ends alike": ({"email": "kay@evilcorp.test"}, "domain"),
    "a sign whose lower case is k": ({"email": "\N{KELVIN SIGN}ay@corp.test"}, "cannot be a user"),
    "a group that holds the name": ({"groups": "html"}, "groups"),
    "no groups": ({"groups": None}, "groups"),
    "a NUL in the subject": ({"sub": "\0"}, "subject"),
}


@pytest.mark.parametrize(("changes", "cause"), CLAIMS.values(), ids=list(CLAIMS))
def test_whose_claims_let_them_in(changes, cause):
    if cause is None:
        assert people.from_claims(GOOD | changes, OIDC).name == "kay@corp.test"
    else:
        with pytest.raises(Refusal, match=cause):
            people.from_claims(GOOD | changes, OIDC)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{proxy: {addresses: [10.0.0.1]}}", "needs a url"),
        ("{url: 'http://skybus.test'}", "https://"),
        ("{url: 'https://a.test/skybus'}", "no path"),
        ("{url: 'https://a.test', oidc: {issuer: 'http://id.test', client_id: a}}", "https://"),
        ("{url: 'https://a.test', proxy: {}, oidc: {issuer: 'https://b', client_id: a}}", "both"),
        ("{url: 'https://a.test', proxy: {allowed_domains: ['*.test']}}", "whole domain"),
        ("{default_role: root}", "default_role"),
    ],
)
def test_settings_that_cannot_work_are_refused(section, cause):
    with pytest.raises(SpecError, match=cause):
        load_settings(f"auth: {section}".encode(), Config, filename="config.yaml")


def test_the_public_address_is_kept_as_browsers_write_it():
    config = load_settings(b"auth: {url: 'https://A.test:443/'}", Config, filename="config.yaml")
    assert config.auth.url == "https://a.test"
