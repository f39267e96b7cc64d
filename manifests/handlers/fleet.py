"""A made-up fleet. A restart cures a server's load."""

from collections import Counter
from typing import Any

from database import transaction

RESTARTS = "restarts (name)"
AT_REST = (12, 31)
FLEET = {
    "api-1": ("eu-west", (34, 52)),
    "api-2": ("us-east", (41, 58)),
    "search-1": ("eu-west", (18, 71)),
    "worker-1": ("us-east", (97, 93)),
}


def status() -> dict[str, Any]:
    with transaction(RESTARTS) as database:
        restarts = Counter(name for (name,) in database.execute("SELECT name FROM restarts"))
    servers = []
    for name, (region, load) in FLEET.items():
        cpu, memory = AT_REST if restarts[name] else load
        health = {"healthy": max(cpu, memory) < 90, "cpu": cpu, "memory": memory, "restarts": restarts[name]}
        servers.append({"name": name, "region": region, **health})
    degraded = [str(server["name"]) for server in servers if not server["healthy"]]
    summary = f"{len(servers) - len(degraded)} of {len(servers)} servers are healthy."
    return {"summary": f"{summary} Degraded: {', '.join(degraded)}." if degraded else summary, "servers": servers}


def restart(name: str, confirmed: bool) -> dict[str, Any]:
    """The schema lets no call through without `confirmed: true`."""
    if name not in FLEET:
        raise LookupError(f"There is no server {name}.")
    with transaction(RESTARTS) as database:
        database.execute("INSERT INTO restarts VALUES (?)", [name])
    return status()
