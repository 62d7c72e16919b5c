"""Downloading and importing price lists, from a server of the test's own."""

from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skybus import InvalidRequestError, LocalFileError, Task
from tests.threads import served
from tests.waiting import until

HEADER = "InstanceType,vCPUs,MemoryGiB,Price,Region,AvailabilityZone\n"


def table(price):
    return f"{HEADER}only,8,32,{price},north,n-az1\n"


@pytest.fixture
def source(bus):
    """`files` maps a path to its text, or to a status; `asked` lists the paths that were."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            answer = server.files.get(self.path, 404)
            if isinstance(answer, int):
                return self.send_error(answer)
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer) + 100 * answer.endswith("cut")))
            self.send_header("Last-Modified", "Wed, 01 Jan 2025 00:00:00 GMT")
            self.end_headers()
            return self.wfile.write(answer.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}/lists"
        bus.configure(prices={"url": server.url, "refresh_hours": 0})
        with served(server):
            yield server
            bus.configure()
    bus.sql("TRUNCATE optimizer.price_lists, optimizer.downloads")


def choice(bus, cloud):
    return bus.client.plan(Task.from_command(""), clouds=[cloud]).tasks[0].choice


def about(bus, cloud):
    return next((each for each in bus.client.catalog.list() if each.cloud == cloud), None)


def test_a_download_replaces_the_starter_table_and_outlasts_a_restart(bus, source):
    assert choice(bus, "aws").estimate
    source.files["/lists/aws/vms.csv"] = table(1.5) + "broken,8,32,cheap,north,\n"
    source.files["/lists/aws/default_az_mappings.csv"] = (
        "AvailabilityZoneName,AvailabilityZone\nn-b,n-az1"
    )
    reports = {report.cloud: report for report in bus.client.catalog.refresh()}
    assert len(reports) == 16
    assert (reports["aws"].rows, reports["aws"].bad_rows[0].line) == (1, 3)
    assert "HTTP status 404" in reports["gcp"].error
    bus.kill("optimizer")
    bus.start("optimizer")
    plan = bus.client.plan(Task.from_command(""), clouds=["aws"])
    chosen = plan.tasks[0].choice
    assert (chosen.hourly_price, chosen.zone, chosen.estimate) == (1.5, "n-b", False)
    assert (plan.prices[0].origin, plan.prices[0].dated) == (
        "download",
        datetime(2025, 1, 1, tzinfo=UTC),
    )
    assert choice(bus, "gcp").estimate


def test_the_last_good_copy_is_kept(bus, source):
    source.files["/lists/oci/vms.csv"] = table(1)
    bus.client.catalog.refresh(["oci"])
    for answer, cause in [
        (429, "HTTP status 429"),
        ("<html>Sign in</html>", "no column"),
        (table(2) + "cut", "cut short"),
        (table(2) + "x,y\n" * 5, "most of its rows are bad"),
        (HEADER, "no row with a price"),
    ]:
        source.files["/lists/oci/vms.csv"] = answer
        [report] = bus.client.catalog.refresh(["oci"])
        assert cause in report.error
        assert (choice(bus, "oci").hourly_price, about(bus, "oci").error) == (1, report.error)
    source.files["/lists/oci/vms.csv"] = table(3)
    bus.client.catalog.refresh(["oci"])
    assert (choice(bus, "oci").hourly_price, about(bus, "oci").error) == (3, None)


def test_a_list_that_has_shrunk_is_taken_only_once_the_old_one_is_removed(bus, source):
    source.files["/lists/oci/vms.csv"] = table(1) + "more,8,32,5,north,\n" * 9
    bus.client.catalog.refresh(["oci"])
    source.files["/lists/oci/vms.csv"] = table(2)
    assert "shrunk from 10 rows to 1" in bus.client.catalog.refresh(["oci"])[0].error
    bus.client.catalog.remove("oci")
    assert about(bus, "oci") is None
    bus.client.catalog.refresh(["oci"])
    assert choice(bus, "oci").hourly_price == 2


def test_the_timer_fetches_only_enabled_clouds_and_leaves_imports_alone(bus, source, tmp_path):
    (tmp_path / "oci").mkdir()
    (tmp_path / "oci/vms.csv").write_text(table(7))
    bus.client.catalog.import_folder(tmp_path)
    source.files |= {"/lists/acme/vms.csv": table(1), "/lists/oci/vms.csv": table(1)}
    prices = {"url": source.url, "refresh_hours": 1e-4, "also_refresh": ["oci"]}
    bus.configure(prices=prices, acme={"enabled": True}, sim={"enabled": True})
    for price in 1, 2:
        source.files["/lists/acme/vms.csv"] = table(price)
        until(lambda price=price: (found := choice(bus, "acme")) and found.hourly_price == price)
    assert set(source.asked) == {"/lists/acme/vms.csv"}
    assert choice(bus, "oci").hourly_price == 7


def test_an_import_reports_each_cloud_apart(bus, source, tmp_path):
    with pytest.raises(LocalFileError, match=r"no vms\.csv"):
        bus.client.catalog.import_folder(tmp_path)
    rows = "".join(
        f"type-{n % 5000},8,32,{1 + n},region-{n // 5000}-{'x' * 80},\n" for n in range(50_000)
    )
    for name, text in {"Bad Name": table(1), "do": HEADER + rows, "ibm": "junk"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "vms.csv").write_text(text)
    dated = datetime(2024, 2, 3, tzinfo=UTC)
    bad_name, large, junk = bus.client.catalog.import_folder(tmp_path, dated=dated)
    assert "a cloud's name" in bad_name.error
    assert "no column" in junk.error
    assert (large.rows, about(bus, "do").dated, about(bus, "ibm")) == (50_000, dated, None)
    assert not list(bus.home.objects.glob("imports/*"))
    answer = bus.http.put("/v1/catalog/do", content=b"x" * (33 << 20))
    assert (answer.status_code, about(bus, "do").rows) == (413, 50_000)


def test_an_address_with_a_password_is_refused_and_not_repeated(bus, source):
    bus.configure(prices={"url": source.url.replace("//", "//me:hunter2@"), "refresh_hours": 0})
    with pytest.raises(InvalidRequestError, match="no login") as error:
        bus.client.catalog.refresh(["aws"])
    assert "hunter2" not in str(error.value) + (bus.folder / "optimizer.log").read_text()
    assert source.asked == []
