#!/bin/sh
# Orders a stream for the customer number $1 with amqp-publish, from the package amqp-tools.
# That tool waits for neither a confirm nor a reply. Where it matters, use with_curl.sh.
set -eu

# It cannot set the property message_id, so the id goes in the body.
printf '{"type": "order", "stream": "invoices", "vars": {"CUSTOMER": %d}, "message_id": "inv-%d"}' \
    "$1" "$1" |
    amqp-publish --url "$PUBLISHER_URL" --exchange "$PUBLISHER_EXCHANGE" --persistent
