"""What changed between two snapshots, and what each caller must be told of it."""

from reconciler.plan.changes import Change, Plan, ServerPlan, plan

__all__ = ["Change", "Plan", "ServerPlan", "plan"]
