# Build from the repository's root:  docker build -f deploy/Dockerfile -t daybreak .
# With --build-arg PACKAGES= it holds no RabbitMQ, which only a private broker needs.
FROM python:3.14-slim-trixie AS build
COPY . /source
RUN python -m venv /opt/daybreak && /opt/daybreak/bin/pip install --no-cache-dir /source

FROM python:3.14-slim-trixie
ARG PACKAGES=rabbitmq-server
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssl tini $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home daybreak \
    && install -d -m 700 -o daybreak /var/lib/daybreak
COPY --from=build /opt/daybreak /opt/daybreak
ENV PATH=/opt/daybreak/bin:$PATH DAYBREAK_HOME=/var/lib/daybreak
USER daybreak
VOLUME /var/lib/daybreak
# Jobs outlive their agent's process, and are then left to process 1 to reap.
ENTRYPOINT ["tini", "--"]
CMD ["daybreak", "up"]
