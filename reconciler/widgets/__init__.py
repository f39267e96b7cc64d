"""Widgets on the wire: their URIs, and the origin that is added as they are served."""
