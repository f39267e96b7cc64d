from database import transaction


def add(sku: str, quantity: int) -> dict[str, dict[str, int]]:
    with transaction("cart (sku, quantity)") as database:
        database.execute("INSERT INTO cart VALUES (?, ?)", [sku, quantity])
        return {"cart": dict(database.execute("SELECT sku, sum(quantity) FROM cart GROUP BY sku"))}
