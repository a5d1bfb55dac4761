version: 2

models:
  - name: order_events
    description: Each step in the life of an order, taken from the changes a little at a time.
    columns:
      - name: seq
        data_tests: [unique, not_null]
      - name: happened_at
      - name: dt
      - name: order_id
      - name: event
        data_tests:
          - accepted_values:
              arguments:
                values: [placed, paid, shipped, cancelled]
      - name: total
  - name: order_funnel
    description: How many orders were placed, paid, shipped and cancelled each day.
    columns: [{name: dt}, {name: event}, {name: orders}, {name: total}]
  - name: revenue_by_country
    description: Orders and revenue by the customer's country, from the current rows.
    columns:
      - name: country
        data_tests: [unique, not_null]
      - name: orders
      - name: revenue
