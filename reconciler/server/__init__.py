"""Speaking MCP. The controller hands each snapshot to the `Gateway`, which has an endpoint for each server."""
