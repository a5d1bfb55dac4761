# Written by: cdc-assets dbt-sources
version: 2
sources:
- name: shop
  database: lake
  tables:
  - name: customers
    description: The current rows of shop.customers.
    config:
      meta:
        dagster:
          asset_key: [shop, customers]
      loaded_at_query: select cdc_complete_until('shop.customers', 'current')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int32}
    - {name: name, data_type: text}
    - {name: email, data_type: text}
    - {name: country, data_type: text}
    - {name: joined_at, data_type: timestamp}
  - name: orders
    description: The current rows of shop.orders.
    config:
      meta:
        dagster:
          asset_key: [shop, orders]
      loaded_at_query: select cdc_complete_until('shop.orders', 'current')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int64}
    - {name: customer_id, data_type: int32}
    - {name: product_id, data_type: int32}
    - {name: quantity, data_type: int8}
    - {name: total, data_type: 'decimal(10,2)'}
    - {name: status, data_type: text}
    - {name: details, data_type: text}
    - {name: placed_at, data_type: timestamp}
  - name: products
    description: The current rows of shop.products.
    config:
      meta:
        dagster:
          asset_key: [shop, products]
      loaded_at_query: select cdc_complete_until('shop.products', 'current')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int32}
    - {name: name, data_type: text}
    - {name: price, data_type: 'decimal(8,2)'}
    - {name: stock, data_type: int32}
- name: shop_changes
  database: lake
  tables:
  - name: customers
    description: Every change to shop.customers.
    config:
      meta:
        dagster:
          asset_key: [shop, customers, changes]
      loaded_at_query: select cdc_complete_until('shop.customers', 'changes')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int32}
    - {name: name, data_type: text}
    - {name: email, data_type: text}
    - {name: country, data_type: text}
    - {name: joined_at, data_type: timestamp}
    - {name: _cdc_op, data_type: text}
    - {name: _cdc_seq, data_type: int64}
    - {name: _cdc_ts, data_type: timestamp}
    - {name: _cdc_source_ts, data_type: timestamp}
    - {name: _cdc_gtid, data_type: text}
    - {name: _cdc_file, data_type: text}
    - {name: _cdc_pos, data_type: int64}
    - {name: _cdc_missing, data_type: text}
    - {name: _cdc_repair, data_type: boolean}
    - {name: dt, data_type: text}
  - name: orders
    description: Every change to shop.orders.
    config:
      meta:
        dagster:
          asset_key: [shop, orders, changes]
      loaded_at_query: select cdc_complete_until('shop.orders', 'changes')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int64}
    - {name: customer_id, data_type: int32}
    - {name: product_id, data_type: int32}
    - {name: quantity, data_type: int8}
    - {name: total, data_type: 'decimal(10,2)'}
    - {name: status, data_type: text}
    - {name: details, data_type: text}
    - {name: placed_at, data_type: timestamp}
    - {name: _cdc_op, data_type: text}
    - {name: _cdc_seq, data_type: int64}
    - {name: _cdc_ts, data_type: timestamp}
    - {name: _cdc_source_ts, data_type: timestamp}
    - {name: _cdc_gtid, data_type: text}
    - {name: _cdc_file, data_type: text}
    - {name: _cdc_pos, data_type: int64}
    - {name: _cdc_missing, data_type: text}
    - {name: _cdc_repair, data_type: boolean}
    - {name: dt, data_type: text}
  - name: products
    description: Every change to shop.products.
    config:
      meta:
        dagster:
          asset_key: [shop, products, changes]
      loaded_at_query: select cdc_complete_until('shop.products', 'changes')
      freshness:
        error_after: {count: 15, period: minute}
    columns:
    - {name: id, data_type: int32}
    - {name: name, data_type: text}
    - {name: price, data_type: 'decimal(8,2)'}
    - {name: stock, data_type: int32}
    - {name: _cdc_op, data_type: text}
    - {name: _cdc_seq, data_type: int64}
    - {name: _cdc_ts, data_type: timestamp}
    - {name: _cdc_source_ts, data_type: timestamp}
    - {name: _cdc_gtid, data_type: text}
    - {name: _cdc_file, data_type: text}
    - {name: _cdc_pos, data_type: int64}
    - {name: _cdc_missing, data_type: text}
    - {name: _cdc_repair, data_type: boolean}
    - {name: dt, data_type: text}
- name: shop_daily
  database: lake
  tables:
  - name: orders
    description: The rows of shop.orders as of each day's end.
    config:
      meta:
        dagster:
          asset_key: [shop, orders, daily]
    columns:
    - {name: id, data_type: int64}
    - {name: customer_id, data_type: int32}
    - {name: product_id, data_type: int32}
    - {name: quantity, data_type: int8}
    - {name: total, data_type: 'decimal(10,2)'}
    - {name: status, data_type: text}
    - {name: details, data_type: text}
    - {name: placed_at, data_type: timestamp}
    - {name: dt, data_type: text}
- name: shop_history
  database: lake
  tables:
  - name: orders
    description: Every version of the rows of shop.orders.
    config:
      meta:
        dagster:
          asset_key: [shop, orders, history]
    columns:
    - {name: id, data_type: int64}
    - {name: customer_id, data_type: int32}
    - {name: product_id, data_type: int32}
    - {name: quantity, data_type: int8}
    - {name: total, data_type: 'decimal(10,2)'}
    - {name: status, data_type: text}
    - {name: details, data_type: text}
    - {name: placed_at, data_type: timestamp}
    - {name: _cdc_seq, data_type: int64}
    - {name: _cdc_missing, data_type: text}
    - {name: _cdc_repair, data_type: boolean}
    - {name: _cdc_valid_from, data_type: timestamp}
    - {name: _cdc_valid_to, data_type: timestamp}
