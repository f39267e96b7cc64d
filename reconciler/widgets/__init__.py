"""Widgets: their URIs, what is injected into them, their lint, and the host that previews them."""
