#!/bin/sh
# Starts the master. The first time, it applies site.yaml and makes a ticket for each of the others.
set -eu
enrolled=$DAYBREAK_HOME/enrolled
if [ ! -e "$enrolled" ]; then
    daybreak up /srv/scripts/site.yaml --detach
    for folder in /srv/tickets/*; do
        (umask 077 && daybreak enroll "${folder##*/}" > "$folder/new")
    done
    daybreak down
    touch "$enrolled"
fi
# Only now, so that nobody joins while the master is being stopped.
for new in /srv/tickets/*/new; do
    [ ! -e "$new" ] || mv "$new" "${new%/*}/ticket"
done
exec daybreak up
