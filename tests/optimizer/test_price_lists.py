"""Reading price lists, and the ones that ship."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skybus_optimizer.catalog import clouds, starter
from skybus_optimizer.catalog.price_list import parse
from skybus_optimizer.market import Market
from skybus_shared.runtime.price_config import Prices
from tests.optimizer.markets import HEADER, listed, market_of, place

GOOD = "small,,,8,32,0.5,0.25,north,north-a\ngpu,T4,1,8,32,1.5,,north,north-a\n"


def contents(content):
    prices, report = parse("any", content, None)
    assert (report.error, report.skipped) == (None, 0)
    return [
        (group.shapes, [(s.place, list(s.prices)) for s in (*group.on_demand, *group.spot)])
        for group in prices.groups.values()
    ]


WHOLE = HEADER + GOOD
SAVED = {
    "crlf": WHOLE.replace("\n", "\r\n").encode(),
    "cr": WHOLE.replace("\n", "\r").encode(),
    "bom": WHOLE.encode("utf-8-sig"),
    "utf-16": WHOLE.encode("utf-16"),
    "no last newline": WHOLE.strip().encode(),
    "blank lines": f"\n{HEADER}\n,,,,,,,,\n{GOOD}\n\n".encode(),
    "semicolons and decimal commas": WHOLE.replace(",", ";").replace(".", ",").encode(),
    "a title": f"Our prices,,\nMay\n{WHOLE}".encode(),
    "tabs": WHOLE.replace(",", "\t").encode(),
    "padded": WHOLE.replace(",", " , ").encode(),
    "all quoted": "".join(
        '"' + line.replace(",", '","') + '"\n' for line in WHOLE.split()
    ).encode(),
    "dollar signs": WHOLE.replace(",0.5", ",$0.5").encode(),
    "another header style": (HEADER.lower().replace("type", "_type") + GOOD).encode(),
    "a trailing comma": WHOLE.replace("-a\n", "-a,\n").encode(),
    "a repeated, dearer row": (WHOLE + "small,,,8,32,0.9,0.7,north,north-a\n").encode(),
    "a price of 0": (WHOLE + "gpu,T4,1,8,32,0,0.00,south,\n").encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_however_it_was_saved(content):
    assert contents(content) == contents(WHOLE.encode())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,,,eight,32,1,,r,", "vCPUs is 'eight'"),
        ("x,,,8,,1,,r,", "MemoryGiB is missing"),
        ("x,,,8,32,-1,,r,", "Price is '-1', which is out of range"),
        ("x,,,8,32,1,inf,r,", "SpotPrice is 'inf'"),
        ("x,T4,,8,32,1,,r,", "AcceleratorCount is missing"),
        (",,,8,32,1,,r,", "neither"),
        ("Total,,,16,64,2,,,", "sums up"),
        ('x,,,8,32,"1,234",,r,', "Price is '1,234'"),
        (",T4,1,,,1,,r,", "InstanceType is missing"),
        ("x,,,8,32", "5 fields"),
        ("x,,,8,32,1,5,,r,z", "10 fields"),
        ('x,"open,,8,32,1,,r,', "2 fields"),
        ("x\x1b[2J,,,8,32,1,,r,", "control character"),
        ("x" * 5000, "longer than"),
    ],
)
def test_a_bad_row_is_reported_and_costs_only_itself(row, cause):
    _, report = parse("any", f"{HEADER}{row}\n{GOOD}".encode(), None)
    assert (report.rows, report.skipped, report.bad_rows[0].line) == (2, 1, 2)
    assert cause in report.bad_rows[0].cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("<html>Too many requests</html>", "no column InstanceType"),
        (HEADER, "no row with a price"),
        (HEADER.replace("SpotPrice", "Price") + GOOD, "Price twice"),
    ],
)
def test_a_file_that_is_no_price_list(content, cause):
    prices, report = parse("any", content.encode(), None)
    assert prices is None
    assert cause in report.error


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["any", "gcp", "vast"]),
    st.text('0189.,;"\n\r\0 -eT4tpu', max_size=80),
    st.binary(max_size=8),
)
def test_no_rows_can_spoil_the_good_ones(cloud, text, tail):
    prices, report = parse(cloud, (WHOLE + text).encode() + tail, None)
    assert report.rows >= 2
    assert "T4" in prices.groups


@pytest.mark.parametrize(
    "row", ['x,,,8,"2,048","1,234.5",,r,', "x;;;8;2\xa0048;1.234,5;;r;", "x;;;8;2 048;1 234,5;;r;"]
)
def test_thousands(row):
    header = HEADER.replace(",", ";") if ";" in row else HEADER
    [([shape], [(_, prices)])] = contents((header + row).encode())
    assert (shape.memory, prices) == (2048, [1234.5])


@pytest.mark.parametrize(
    ("row", "memory", "price"),
    [
        ("x;;;8;1.800;2,49;;r;", 1800, 2.49),
        ("x;;;8;1,800;2.49;;r;", 1800, 2.49),
        ("x;;;8;0,5;1,234;;r;", 0.5, 1.234),
        ("x;;;8;0.5;1.234;;r;", 0.5, 1.234),
        ("x;;;8;32;1.234;;r;", 32, 1.234),
    ],
)
def test_the_other_numbers_tell_thousands_from_a_fraction(row, memory, price):
    [([shape], [(_, prices)])] = contents((HEADER.replace(",", ";") + row).encode())
    assert (shape.memory, prices) == (memory, [price])


def test_gcp_prices_a_host_with_its_gpus_in_the_same_zone():
    market = market_of(
        gcp="""
n1-standard-1,,,1,3.75,0.05,0.01,r,r-a
n1-standard-4,,,4,15,0.2,0.04,r,r-a
n1-standard-4,,,4,15,0.1,0.01,r,r-b
n1-standard-64,,,64,240,3,,r,r-a
a2-highgpu-1g,,,12,85,0.01,,r,r-a
a4-highgpu-8g,,,224,3968,0,0,r,r-a
,T4,1,,,0.3,0.1,r,r-a
,A100,1,,,3,,r,r-a
,B200,8,,,60,,r,r-a
,tpu-v3-8,1,,,8,2,r,r-a
"""
    )
    answers = {
        "{gpus: T4}": ("n1-standard-4", 0.5),
        "{gpus: T4, use_spot: true}": ("n1-standard-4", 0.14),
        "{gpus: T4, cpus: 1}": ("n1-standard-1", 0.35),
        "{gpus: T4, cpus: 64}": None,
        "{gpus: T4, max_hourly_cost: 0.34}": None,
        "{instance_type: a2-highgpu-1g}": ("a2-highgpu-1g", 3.01),
        "{instance_type: n1-standard-4}": ("n1-standard-4", 0.1),
        "{cpus: 12+}": ("n1-standard-64", 3),
        "{gpus: 'B200:8'}": ("a4-highgpu-8g", 60),
        "{gpus: tpu-v3-8, use_spot: true}": ("TPU-VM", 2),
    }
    choices = {asked: place(market, asked).choice for asked in answers}
    assert {k: c and (c.instance_type, c.hourly_price) for k, c in choices.items()} == answers


def test_a_machine_with_unnamed_accelerators_is_not_taken_for_a_plain_one():
    assert (
        place(market_of(oci=GOOD + "odd,,4,8,32,0.1,,north,"), "{}").choice.instance_type == "small"
    )


def test_a_zone_answers_to_its_name_and_its_id():
    names = b"AvailabilityZoneName,AvailabilityZone\nnorth-1b,north-a\n"
    market = Market([], {"aws": listed("aws", WHOLE.encode(), names)}, Prices())
    for zone in "north-1b", "north-a":
        assert place(market, f"{{infra: aws/north/{zone}}}").choice.zone == "north-1b"


@pytest.mark.parametrize("name", ["vms.csv", "egress.csv", "disks.csv"])
def test_each_starter_figure_has_a_source_and_a_date(name):
    rows = starter.table(name)
    assert rows
    for row in rows:
        assert row["Cloud"] in clouds.CLOUDS
        assert row["Source"].startswith("https://")
        assert date.fromisoformat(row["Dated"]).year >= 2021


@pytest.mark.parametrize("gpus", ["none", "T4", "L4", "V100", "A100:8", "H100:8", "80GB+"])
def test_a_first_plan_needs_no_download(gpus):
    market = Market([], starter.price_lists(), Prices())
    choice = place(market, "{}" if gpus == "none" else f"{{gpus: '{gpus}'}}").choice
    assert (choice.estimate, choice.launchable) == (True, False)
