"""A dry run: what a source is compared with, the plan in each of its forms, and the comment on a pull request."""
