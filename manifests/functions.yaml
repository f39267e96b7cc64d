kind: Function
name: get_order
description: Show one order.
annotations: {readOnlyHint: true}
inputSchema:
  type: object
  properties:
    order_id: {type: string, description: "The order's number, such as A-1042."}
  required: [order_id]
outputSchema:
  type: object
  properties:
    id: {type: string}
    status: {enum: [pending, approved]}
    lines:
      type: array
      items:
        type: object
        properties: {item: {type: string}, quantity: {type: integer}, price: {type: number}}
  required: [id, status, lines]
returns:
  id: ${args.order_id}
  status: pending
  lines:
    - {item: Standing desk, quantity: 1, price: 480}
    - {item: Desk lamp, quantity: 2, price: 35.5}
text: Order ${result.id} is ${result.status}.
---
kind: Function
name: approve_order
description: Approve an order.
annotations: {destructiveHint: false, idempotentHint: true}
inputSchema:
  type: object
  properties:
    order_id: {type: string}
  required: [order_id]
returns:
  id: ${args.order_id}
  status: approved
