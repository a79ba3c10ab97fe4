# For a Prometheus on the master's machine, with `gateway_port = 8080` in daybreak.toml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: daybreak # the rules and the dashboard rely on this name
    static_configs:
      - targets: ["127.0.0.1:8080"] # with a backup master, list both
        labels: {site: main} # the same for both masters of one site
    # From another machine, set `gateway_listen`, name that host and its port above, and add:
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/daybreak-authority.pem}
    # authorization: {credentials_file: /etc/prometheus/daybreak-token}
