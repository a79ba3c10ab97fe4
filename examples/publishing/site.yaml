# daybreak up site.yaml --detach
# daybreak publisher add shop --allow order:invoices --allow 'condition:feed-*'
#
# The examples read what that prints from PUBLISHER_URL, PUBLISHER_EXCHANGE and PUBLISHER_TOKEN.
streams:
  invoices:
    schedule: manual
    vars: {CUSTOMER: none}
    jobs:
      render: {run: 'echo "an invoice for customer $CUSTOMER"'}
