# An example that needs no outside service: each tool `returns` a value.
# Put an `http` backend in its place to call your own API.
apiVersion: reconciler/v1
kind: Server
name: orders
title: Orders
version: 1.0.0
instructions: Look up orders. The user approves one in its widget.

ui_resources:
  - id: card
    name: Order card
    entry: widgets/order.html
    prefersBorder: true

tools:
  - function: get_order
    ui: {resource: card}
  - function: approve_order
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
