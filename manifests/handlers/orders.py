"""A widget may be stale, and a host may send a call twice. So a decision names its version, and has an id."""

from sqlite3 import Connection
from typing import Any

from database import transaction

PAGE = 4
DECISIONS = "decisions (order_id PRIMARY KEY, status, reason, request_id)"
ORDERS = {
    "A-1048": ("Support", [("Headset", 4, 89)]),
    "A-1047": ("Warehouse", [("Barcode scanner", 3, 180), ("Label roll", 12, 6)]),
    "A-1046": ("Engineering", [("Monitor", 2, 419)]),
    "A-1045": ("Finance", [("Archive box", 8, 8)]),
    "A-1044": ("Sales", [("Conference phone", 6, 290)]),
    "A-1043": ("Reception", [("Visitor badge", 10, 2.5)]),
    "A-1042": ("Design", [("Standing desk", 1, 480), ("Desk lamp", 2, 35.5)]),
}


def get(order_id: str) -> dict[str, Any]:
    with transaction(DECISIONS) as database:
        return _order(database, order_id)


def listing(page: int = 1) -> dict[str, Any]:
    with transaction(DECISIONS) as database:
        orders = [_order(database, order_id) for order_id in ORDERS]
    rows = [{key: order[key] for key in ("id", "status", "requester", "total")} for order in orders]
    return {
        "page": page,
        "pages": -(-len(rows) // PAGE),
        "pending": sum(row["status"] == "pending" for row in rows),
        "orders": rows[(page - 1) * PAGE : page * PAGE],
    }


def approve(order_id: str, version: int, request_id: str) -> dict[str, Any]:
    return _decide((order_id, "approved", None, request_id), version)


def reject(order_id: str, version: int, request_id: str, reason: str) -> dict[str, Any]:
    return _decide((order_id, "rejected", reason, request_id), version)


def _decide(decision: tuple[str, str, str | None, str], version: int) -> dict[str, Any]:
    order_id = decision[0]
    with transaction(DECISIONS) as database:
        is_repeat = decision in database.execute("SELECT * FROM decisions WHERE order_id = ?", [order_id])
        order = _order(database, order_id)
        if is_repeat:
            return order
        if (order["version"], order["status"]) != (version, "pending"):
            raise ValueError(f"{order_id} has changed, and is now {order['status']}.")
        database.execute("INSERT INTO decisions VALUES (?, ?, ?, ?)", decision)
        return _order(database, order_id)


def _order(database: Connection, order_id: str) -> dict[str, Any]:
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    requester, lines = ORDERS[order_id]
    decided = database.execute("SELECT status, reason FROM decisions WHERE order_id = ?", [order_id]).fetchone()
    status, reason = decided or ("pending", None)
    return {
        "id": order_id,
        "status": status,
        "version": 2 if decided else 1,
        "requester": requester,
        "reason": reason,
        "total": sum(quantity * price for _, quantity, price in lines),
        "lines": [{"item": item, "quantity": quantity, "price": price} for item, quantity, price in lines],
    }
