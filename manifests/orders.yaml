# Order approval. One widget shows both the list and an order, and only a person's click decides.
apiVersion: reconciler/v1
kind: Server
name: orders
title: Orders
version: 1.0.0
instructions: Look up purchase orders. The user approves or rejects one in its widget.

ui_resources:
  - id: orders
    name: Order approval
    description: Orders, with buttons to approve or reject each.
    entry: widgets/order.html
    runtime: true
    prefersBorder: true

tools:
  - function: list_orders
    ui: {resource: orders}
  - function: get_order
    ui: {resource: orders}
  - function: page_orders
    ui: {visibility: [app]}
  - function: approve_order
    ui: {visibility: [app]}
  - function: reject_order
    ui: {visibility: [app]}

resources:
  - uri: docs://orders/approval
    file: approval.md
    description: When an order may be approved.

prompts:
  - name: review_order
    description: Check an order against the approval rules.
    arguments:
      - {name: order_id, required: true}
    text: Show order ${args.order_id}, read docs://orders/approval, and say whether it may be approved.
