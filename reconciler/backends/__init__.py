"""Running a tool: its arguments are checked, its backend is called, and its result is checked and shaped."""
