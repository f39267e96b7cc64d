apiVersion: v2
name: mcp-reconciler
description: GitOps for MCP servers. Each replica follows git, and shares nothing.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
