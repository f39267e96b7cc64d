"""GitOps for MCP servers. The command line is the interface; no module here is public API."""
