#!/bin/sh
# Starts one node of the cluster, in RabbitMQ's own image, from the repository's rabbitmq.conf.
set -eu
own() { install -D -m 400 -o rabbitmq "/srv/secrets/$1" "$2"; }
for file in ca.pem server.pem server.key; do own $file /etc/rabbitmq/tls/$file; done
own definitions.json /etc/rabbitmq/definitions.json
own cookie /var/lib/rabbitmq/.erlang.cookie
echo '[rabbitmq_management,rabbitmq_shovel].' > /etc/rabbitmq/enabled_plugins
cat > /etc/rabbitmq/conf.d/30-cluster.conf <<END
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = rabbit@mq1
cluster_formation.classic_config.nodes.2 = rabbit@mq2
cluster_formation.classic_config.nodes.3 = rabbit@mq3
END
exec docker-entrypoint.sh rabbitmq-server
