"""A FastMCP server that knows nothing of widgets: `python -m tests.support.servers.weather PORT`."""

import sys

from fastmcp import FastMCP

from tests.support.servers.hosting import listen

mcp = FastMCP("weather")


@mcp.tool
def forecast(city: str) -> dict[str, str]:
    """Tomorrow's weather."""
    return {"greeting": f"Sun in {city}"}


if __name__ == "__main__":
    listen(mcp.http_app(), int(sys.argv[1]))
