"""Orders a stream with daybreak's own client, which confirms, retries and waits for the reply."""

import os
import sys

from daybreak.publishers.client import Publisher

customer = sys.argv[1]
with Publisher(os.environ["PUBLISHER_URL"]) as daybreak:
    reply = daybreak.order("invoices", vars={"CUSTOMER": customer}, message_id=f"inv-{customer}")
print(*reply.runs or [])
