#!/bin/sh
# Orders a stream for the customer number $1 over HTTP, and prints the reply.
# GATEWAY_URL is the console's address, which `daybreak status` shows, up to the port.
set -eu

# The key makes the retries safe.
curl --silent --show-error --fail-with-body --retry 5 \
    --header "Authorization: Bearer $PUBLISHER_TOKEN" \
    --header "Idempotency-Key: inv-$1" \
    --json "$(printf '{"type": "order", "stream": "invoices", "vars": {"CUSTOMER": %d}}' "$1")" \
    "$GATEWAY_URL/api/messages"
