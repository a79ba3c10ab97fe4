#!/bin/sh
# Starts a workstation, which first waits for its ticket. Joining again with that one is harmless.
set -eu
until [ -e /srv/ticket/ticket ]; do sleep 1; done
exec daybreak up --join /srv/ticket/ticket
