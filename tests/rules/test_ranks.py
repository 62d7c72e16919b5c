"""Which node gets which rank."""

from itertools import permutations
from types import SimpleNamespace

import pytest

from skybus_jobs.records import Attempt, Entry, Needs
from skybus_jobs.scheduling import schedule
from skybus_jobs.variables import Identity, assignment
from skybus_shared.contracts.attempts import Program
from skybus_shared.contracts.base import Owned
from skybus_shared.contracts.clusters import Node
from skybus_shared.contracts.placement import Machine


@pytest.mark.parametrize("addresses", list(permutations(["10.0.0.10", "10.0.0.2", "10.0.0.9"])))
def test_the_head_is_rank_0_and_ranks_keep_to_their_nodes_whatever_the_addresses(addresses):
    ids = "head", "c", "a"
    nodes = [Node(id=ids[n], index=n, address=address) for n, address in enumerate(addresses)]
    job = SimpleNamespace(id=1, uid="job", priority=0, num_nodes=3)
    needs = Needs(gpus=0, runs=True, prepares=False, sets_up=False, stops=0)
    ranks = schedule(nodes, [Entry(job, needs, None, None, None)], jobs_per_node=1)["job"]
    machine = Machine(cloud="sim", cpus=1, memory=1)
    order = assignment(
        Identity(Owned(owner="ann", workspace="default"), 1, "task", num_nodes=3, gpus=0),
        Attempt("attempt", "job", 1, 1, run_allowed=True, stopping=False, ranks=ranks),
        Program.model_construct(),
        SimpleNamespace(id="id", name="name", machine=machine, nodes=nodes, num_nodes=3),
    )
    told = [(share.node_id, share.run_env["SKYBUS_NODE_RANK"]) for share in order.shares]
    assert told == [("head", "0"), ("c", "1"), ("a", "2")]
    assert order.run_env["SKYBUS_NODE_IPS"].split() == list(addresses)
