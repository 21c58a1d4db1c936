# Only critical alerts page. This file replaces the whole notification policy; omit it if your Grafana already has one.
apiVersion: 1
contactPoints:
  - name: pager
    receivers:
      - uid: offnominal-pager
        type: webhook
        settings:
          url: $PAGER_URL
  - name: notices
    receivers:
      - uid: offnominal-notices
        type: webhook
        settings:
          url: $NOTICES_URL
policies:
  - receiver: notices
    group_by: [alertname, deployment, asset]
    group_wait: 10s
    group_interval: 1m
    routes:
      - receiver: pager
        object_matchers: [[severity, "=", critical]]
