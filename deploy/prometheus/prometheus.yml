global:
  scrape_interval: 15s
  evaluation_interval: 15s

# To page through Alertmanager instead of Grafana, add its address here.
alerting:
  alertmanagers: []

rule_files: [rules.yml]

scrape_configs:
  - job_name: offnominal
    dns_sd_configs:  # discovers every replica of the Compose service
      - names: [offnominal]
        type: A
        port: 9464
