"""Every route checks rights. A new route is held to the usual rule unless it is named here."""

import httpx
import pytest

from skybus import Task
from tests.system import routes, serving
from tests.system.managing import SPOT, Managing
from tests.waiting import until

# They need no token: the API's descriptions, and signing in, which has tests of its own.
PUBLIC = {
    *("/openapi.json", "/asyncapi.json", "/auth/methods", "/auth/token", "/auth/login"),
    *("/auth/callback", "/auth/session", "/auth/logout", "/auth/terminal", "/auth/console"),
}
# The usual rule: a viewer may GET, and all else needs the role user.
FOR_VIEWERS = {
    *("validate", "plan", "plan_launch", "plan_managed_job", "plan_pool", "plan_service"),
    *("create_token", "revoke_token", "revoke_tokens", "explain_config", "plan_volume"),
    "create_console_code",
}
FOR_ADMINS = {
    *("remove_strays", "resume_strays"),
    *("list_users", "add_user", "get_user", "change_user", "remove_user", "list_audit_entries"),
    *("create_workspace", "delete_workspace", "add_member", "remove_member", "link_user"),
    *("get_budget", "set_budget", "delete_budget", "get_subscriber_access", "get_debug_report"),
    *("list_alerts", "list_alert_destinations", "send_test_alert", "retry_alerts"),
    *("discard_alerts", "list_dead_letters", "get_dead_letter", "replay_dead_letter"),
    *("discard_dead_letter", "list_sim_instances", "preempt_sim_instances"),
    *("refresh_price_lists", "import_price_list", "remove_price_list", "rotate_key"),
}
# Only these, and some of the admins', are in no workspace.
ABOUT_THE_CALLER = {
    *("get_info", "list_workspaces", "get_workspace"),
    *("create_token", "list_tokens", "revoke_token", "revoke_tokens", "create_console_code"),
}


@pytest.fixture
def every_route(bus):
    bus.start("billing")
    found = routes.documented(bus) + routes.undocumented(bus)
    assert {route.name for route in found} >= FOR_VIEWERS | FOR_ADMINS | {"ssh", "tunnel"}
    return [route for route in found if route.path not in PUBLIC]


def test_no_route_answers_a_stranger(bus, every_route):
    ann = bus.user("ann", role="admin")
    ann.client.tokens.revoke_all("ann")
    made_up = bus.caller("nobody", ann.token[:-4] + "0000")
    with httpx.Client(base_url=bus.url("gateway"), trust_env=False) as anonymous:
        for http in anonymous, made_up.http, ann.http:
            statuses = {route.name: route.status(http, {}) for route in every_route}
            assert statuses == dict.fromkeys(statuses, 401)


@pytest.mark.parametrize("role", ["viewer", "user"])
def test_a_role_gets_its_routes_and_no_others(bus, every_route, role):
    def is_allowed(route):
        if route.name in FOR_ADMINS:
            return False
        return role == "user" or route.method == "GET" or route.name in FOR_VIEWERS

    http = bus.user("ann", role=role).http
    names = {"get_workspace": {"name": "default"}}
    statuses = {route: route.status(http, names.get(route.name, {})) for route in every_route}
    assert not {r.name: status for r, status in statuses.items() if status == 401 or status >= 500}
    refused = {route.name for route, status in statuses.items() if status == 403}
    assert refused == {route.name for route in every_route if not is_allowed(route)}


def test_no_route_lets_in_a_user_of_another_workspace(bus, every_route):
    outsider = bus.user("olga", workspaces=["other"])
    capped = bus.caller("tester", bus.client.tokens.create(workspace="other").token)
    elsewhere = {route.name for route in every_route if not route.in_workspace}
    assert elsewhere - FOR_ADMINS == ABOUT_THE_CALLER
    inside = [route for route in every_route if route.name not in ABOUT_THE_CALLER]
    for http in outsider.http, capped.http:
        for query in {}, {"workspace": "default"}:
            statuses = {route.name: route.status(http, {}, **query) for route in inside}
            assert statuses == dict.fromkeys(statuses, 403)
        assert http.get("/v1/workspaces/default").status_code == 403
        assert http.get("/v1/info").json()["workspaces"] == ["other"]
        for path, option in (
            ("costs", "all_workspaces"),
            ("budgets", "all_users"),
            ("tokens", "all_users"),
        ):
            assert http.get(f"/v1/{path}?workspace=other&{option}=true").status_code == 403


class AnnsWork:
    """One of each kind of thing, running, in the default workspace."""

    def __init__(self, bus):
        self.ann = ann = bus.user("ann")
        launch = ann.client.launch(Task.from_command("echo anns-output; sleep 600"), "anns")
        calls = Managing(ann)
        calls.apply("anns-pool", f"{SPOT}setup: echo set\npool: {{workers: 1}}")
        self.job = calls.launch("run: echo ready; sleep 600", pool="anns-pool")
        calls.call("POST", "/services", {"task": serving.task(), "service": "anns-api"}, wait=60)
        calls.await_output(self.job, "ready")
        until(lambda: calls.call("GET", "/services/anns-api")["status"] == "READY")
        self._names = {
            "/v1/clusters/": {"name": "anns", "job_id": 1},
            "/v1/jobs/": {"job_id": self.job, "task": 0},
            "/v1/pools/": {"name": "anns-pool"},
            "/v1/services/": {"name": "anns-api", "replica": 1},
            "/v1/requests/": {"request_id": launch.id},
        }
        self.job_uid = launch.jobs[0].uid

    def statuses(self, found, http, *, reading, **query):
        """What each route answers about one of her things."""
        bodies = {
            "submit_job": {"command": "true"},
            "cancel_jobs": {"ids": [1]},
            "set_autostop": {"idle_minutes": 0},
            "resize_pool": {"workers": 0},
            "update_service": {"task": serving.task("two")},
            "roll_back_service": {},
            "scale_service": {"min_replicas": 0, "max_replicas": 0},
        }
        options = {"tunnel": {"command": "true"}, "search_logs": {"text": "a"}}
        options["search_managed_logs"] = {"text": "a"}
        statuses = {}
        for route in found:
            names = [v for k, v in self._names.items() if route.path.startswith(k + "{")]
            if names and (route.method == "GET") == reading:
                waits = route.method not in ("GET", "WS") and route.name != "cancel_request"
                more = query | options.get(route.name, {}) | ({"wait": 60} if waits else {})
                statuses[route.name] = route.status(http, names[0], bodies.get(route.name), **more)
        if not reading:
            named_in_the_body = {
                "/clusters": {"command": "true", "cluster": "anns"},
                "/jobs/cancel": {"ids": [self.job]},
                "/pools": {"task": SPOT, "pool": "anns-pool", "workers": 0},
            }
            for path, body in named_in_the_body.items() if not query else ():
                statuses[path] = http.post(f"/v1{path}?wait=60", json=body).status_code
        return statuses


def test_members_see_each_others_work_and_only_owners_and_admins_change_it(
    bus, serve, jobs, every_route
):
    work = AnnsWork(bus)
    bob, viewer = bus.user("bob"), bus.user("vic", role="viewer")
    outsider = bus.user("olga", workspaces=["other"])

    seen = work.statuses(every_route, viewer.http, reading=True)
    assert len(seen) > 25
    assert seen == dict.fromkeys(seen, 200) | {"read_saved_file": 404}
    assert b"".join(viewer.client.logs("anns", 1, follow=False)) == b"anns-output\n"

    by_uid = f"/v1/clusters/anns/jobs/{work.job_uid}/logs?workspace=other"
    assert outsider.http.get(by_uid).status_code == 404
    for route in every_route:
        if route.method == "GET" and "{" not in route.path and route.name != "stream_events":
            for option in {}, {"all_users": True}:
                said = outsider.http.get(route.path, params={"workspace": "other", **option}).text
                assert "anns" not in said, route.name
    events = "/v1/events?follow=false&all_workspaces=true&workspace="
    assert "anns" in viewer.http.get(events + "default").text
    assert "anns" not in outsider.http.get(events + "other").text
    for reading in True, False:
        hidden = work.statuses(every_route, outsider.http, reading=reading, workspace="other")
        assert hidden == dict.fromkeys(hidden, 404)

    changes = work.statuses(every_route, bob.http, reading=False)
    assert len(changes) > 18
    assert changes == dict.fromkeys(changes, 403)
    for path, body in [
        ("/clusters", {"command": "true", "clone_disk_from": "anns"}),
        ("/clusters/anns/cancel", {"all_users": True}),
        ("/jobs/cancel", {"all_users": True}),
    ]:
        assert bob.http.post(f"/v1{path}?wait=60", json=body).status_code == 403
    assert work.ann.client.job("anns", 1).status == "RUNNING"
    assert jobs.job(work.job)["status"] == "RUNNING"

    his = Managing(bob).launch("run: echo $SKYBUS_USER", pool="anns-pool")
    assert (jobs.finish(his)["status"], jobs.log(his)) == ("SUCCEEDED", "bob\n")
    assert bus.finish(bus.submit("anns", "echo $SKYBUS_USER"))[1] == b"tester\n"
    serve.update("anns-api", secrets={"KEY": "the-admins-value"})
    serve.await_replicas("anns-api", {2: "READY"})
    with work.ann.client.tunnel("anns", command="echo in") as tunnel:
        assert b"".join(tunnel) == b"in\n"
    work.ann.client.down("anns")
    jobs.call("POST", "/jobs/cancel", {"all_users": True}, wait=60)
    assert jobs.finish(work.job)["status"] == "CANCELLED"
