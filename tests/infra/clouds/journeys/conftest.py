import pytest

from tests.infra.clouds.accounts import NO_WAY_OUT
from tests.infra.clouds.journeys.steps import configure
from tests.optimizer.markets import HEADER
from tests.system.deployment import ALL_BUT_PROVISIONER, Deployment

# In the account of the double, us-east-1a is use1-az6, and us-east-1b is use1-az1.
PRICES = {
    "aws": """\
m6i.large,,,2,8,0.10,0.03,us-east-1,use1-az6
m6i.large,,,2,8,0.11,0.04,us-east-1,use1-az1
m6i.large,,,2,8,0.12,0.05,us-west-2,usw2-az2
m6i.large,,,2,8,0.01,0.01,me-south-1,mes1-az1
g4dn.xlarge,T4,1,4,16,0.53,0.2,us-east-1,use1-az6
p4d.24xlarge,A100,8,96,1152,22,9,us-east-1,use1-az6
""",
    "gcp": """\
n2-standard-2,,,2,8,0.13,0.06,us-central1,us-central1-a
n1-standard-4,,,4,15,0.19,0.07,us-central1,us-central1-a
,T4,1,,,0.35,0.14,us-central1,us-central1-a
,tpu-v6e-4,1,,,10.8,4,us-central1,us-central1-a
,tpu-v6e-16,1,,,43.2,16,us-central1,us-central1-a
""",
}


@pytest.fixture(scope="package")
def accounts(with_hosts):
    return with_hosts


@pytest.fixture(scope="package")
def _deployment(accounts, server_folder):
    folder = server_folder("clouds")
    environ = {
        name: value for each in accounts.values() for name, value in each.double.environ.items()
    }
    with Deployment(folder, **environ, **NO_WAY_OUT) as deployment:
        configure(deployment, accounts)
        deployment.spawn("gateway", ALL_BUT_PROVISIONER)
        deployment.start("gateway", "provisioner")
        for name, rows in PRICES.items():
            (folder / "prices" / name).mkdir(parents=True)
            (folder / "prices" / name / "vms.csv").write_text(HEADER + rows)
        deployment.shell(folder)("catalog", "import", "prices")
        yield deployment


@pytest.fixture
def bus(accounts, aws, gcp, _deployment, tmp_path, monkeypatch):
    """After each test, `down` must leave both accounts as empty as they were."""
    monkeypatch.setenv("SKYBUS_HOME", str(tmp_path / "client-home"))
    configure(_deployment, accounts, labels={"test": tmp_path.name.lower()})  # For fresh caches.
    yield _deployment
    _deployment.start("gateway", "provisioner")
    _deployment.down_all()
    assert not _deployment.stream("SKYBUS_DEAD_LETTERS")
    secret = aws.double.environ["AWS_SECRET_ACCESS_KEY"]
    _deployment.assert_never_told("Traceback", "PRIVATE KEY", secret)
