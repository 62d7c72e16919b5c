"""What the journeys share."""

WHERE = "echo $SKYBUS_CLUSTER_INFO"


def configure(bus, accounts, config=(), **section):
    bus.configure(
        **dict(config), **{name: each.section(**section) for name, each in accounts.items()}
    )


def task(cloud, run, resources="cpus: 2", more=""):
    infra = f"infra: {cloud.name}, " if cloud else ""
    return f"resources: {{{infra}{resources}}}\nrun: {run!r}\n{more}"


def the_machine(cloud):
    [machine_id] = cloud.machines()
    return machine_id
