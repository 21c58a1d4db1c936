# Only critical alerts page. Replace the webhook URLs with your own.
route:
  receiver: notices
  group_by: [alertname, deployment, asset]
  group_wait: 10s
  group_interval: 1m
  routes:
    - matchers: [severity="critical"]
      receiver: pager

receivers:
  - name: pager
    webhook_configs:
      - url: http://127.0.0.1:5001/pager
  - name: notices
    webhook_configs:
      - url: http://127.0.0.1:5001/notices
