"""Outside systems for tests and benchmarks: a plain AMQP client and a plain HTTP client."""

import http.client
import json
import queue
import ssl
import threading
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pika
from pika.exceptions import AMQPError

from daybreak.schema.requests import SetPublisher
from daybreak.schema.views import Credentials


def add_publisher(site, name, *allow):
    request = SetPublisher(name=name, verb="add", allow=list(allow))
    return site.client.post("publishers", request, Credentials)


class Wire:
    """One connection with a publisher's credentials. Use it in `with`."""

    def __init__(self, credentials):
        self.exchange = credentials.exchange
        parameters = pika.URLParameters(credentials.url)
        if credentials.ca:
            context = ssl.create_default_context(cadata=credentials.ca)
            parameters.ssl_options = pika.SSLOptions(context, parameters.host)
        self.connection = pika.Connection(parameters)
        self.channel = self.connection.channel()
        self._news, self._sent, self._confirmed, self.nacks = threading.Condition(), 0, 0, 0
        self.channel.confirm_delivery(self._on_confirm)
        self._replies = queue.SimpleQueue()
        self.queue = self.channel.queue_declare("", exclusive=True).method.queue
        self.listen(self.queue)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(AMQPError):
            self.connection.close()

    def listen(self, name):
        def take(channel, method, properties, body):
            self._replies.put((properties, json.loads(body)))

        self.channel.basic_consume(name, take, auto_ack=True)

    def publish(self, message, key="", **properties):
        """`message` is a body, or its value in JSON."""
        body = message if isinstance(message, bytes) else json.dumps(message)
        self._sent += 1
        self.channel.basic_publish(self.exchange, key, body, pika.BasicProperties(**properties))

    def await_confirms(self, but=0):
        with self._news:
            assert self._news.wait_for(lambda: self._confirmed >= self._sent - but, 60)
        assert not self.nacks

    def reply(self):
        self.properties, reply = self._replies.get(timeout=60)
        return reply

    def ask(self, message, key="", **properties):
        self.publish(message, key, **{"reply_to": self.queue, **properties})
        return self.reply()

    def _on_confirm(self, frame):
        with self._news:
            self._confirmed = max(self._confirmed, frame.method.delivery_tag)
            self.nacks += isinstance(frame.method, pika.spec.Basic.Nack)
            self._news.notify()


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def connect(site):
    return http.client.HTTPConnection(
        urlsplit(site.home.gateway_url.read_text()).netloc, timeout=70
    )


def call(site, route, given=None, token=None, headers=None, connection=None):
    """`route` is like `GET /api/runs`. `given` is the query, the body, or its value in JSON."""
    (method, path), body = route.split(), None
    if method == "GET":
        path += f"?{urlencode(given)}" if given else ""
    else:
        body = given if isinstance(given, bytes) else json.dumps(given or {}).encode()
    headers = {"Content-Type": "application/json"} | (headers or {})
    if token:
        headers["Authorization"] = f"Bearer {token}"
    with closing(connection or connect(site)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        is_endless = response.headers.get_content_type() == "text/event-stream"
        return Answer(response.status, response.headers, b"" if is_endless else response.read())
