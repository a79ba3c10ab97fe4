#!/bin/sh
# Makes the site's passwords and certificates, and the master's settings. It runs as root.
set -eu
settings=$DAYBREAK_HOME/daybreak.toml
[ ! -e "$settings" ] || exit 0
umask 077
broker_password=$(openssl rand -hex 24)
database_password=$(openssl rand -hex 24)

cd /srv/brokers
certify() { openssl req -x509 -newkey rsa:3072 -noenc -days 3650 "$@"; }
certify -keyout ca.key -out ca.pem -subj '/CN=daybreak compose' \
    -addext keyUsage=critical,keyCertSign
certify -keyout server.key -out server.pem -subj '/CN=daybreak brokers' -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:mq1,DNS:mq2,DNS:mq3
rm ca.key
openssl rand -hex 32 | tr -d '\n' > cookie
cat > definitions.json <<END
{
  "vhosts": [{"name": "daybreak"}],
  "users": [{"name": "daybreak", "password": "$broker_password", "tags": "administrator"}],
  "permissions": [
    {"user": "daybreak", "vhost": "daybreak", "configure": ".*", "write": ".*", "read": ".*"}
  ]
}
END

# PostgreSQL's image reads it as its own user, and no other container has this volume.
printf %s "$database_password" > /srv/postgres/password
chmod 644 /srv/postgres/password

cp ca.pem "$DAYBREAK_HOME/brokers.pem"
cat > "$settings.new" <<END
broker_url = "amqps://daybreak:$broker_password@mq1,mq2,mq3/daybreak"
broker_api_url = "https://mq1:15671,mq2:15671,mq3:15671"
broker_ca = "brokers.pem"
database_url = "postgresql://daybreak:$database_password@postgres/daybreak"
END
chown -R daybreak "$DAYBREAK_HOME" /srv/tickets
mv "$settings.new" "$settings"
