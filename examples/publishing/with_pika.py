"""Orders a stream with plain pika, and prints the runs that the reply names."""

import json
import os
import queue
import sys

import pika

customer = sys.argv[1]
order = {"type": "order", "stream": "invoices", "vars": {"CUSTOMER": customer}}
confirms, replies = queue.SimpleQueue(), queue.SimpleQueue()

connection = pika.Connection(pika.URLParameters(os.environ["PUBLISHER_URL"]))
try:
    channel = connection.channel()
    channel.confirm_delivery(confirms.put)
    reply_to = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_consume(reply_to, lambda *delivery: replies.put(delivery[-1]), auto_ack=True)

    # With the id, running this again for one customer orders nothing more.
    properties = pika.BasicProperties(message_id=f"inv-{customer}", reply_to=reply_to)
    channel.basic_publish(os.environ["PUBLISHER_EXCHANGE"], "", json.dumps(order), properties)
    if not isinstance(confirms.get(timeout=60).method, pika.spec.Basic.Ack):
        sys.exit("the broker did not take the message; send it again")
    reply = json.loads(replies.get(timeout=60))
finally:
    connection.close()

if not reply["ok"]:
    sys.exit(reply["error"])
print(*reply["runs"])
