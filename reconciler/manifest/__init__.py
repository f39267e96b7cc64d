"""From a tree of files to a snapshot: parse each manifest, compile what git says, resolve what is served.

Nothing here runs, contacts or reads anything but the tree, so `validate`, `render` and `serve` agree.
"""
