#!/bin/sh
# Runs a command with every broker of the tests being Debian 13's RabbitMQ 4:
#
#     sudo tests/rabbitmq4.sh ./run test
#
# The first call builds a Debian 13 root in $RABBITMQ4_ROOT with debootstrap, from the mirror that
# this machine's apt uses. Each broker then runs in a mount namespace of its own, where that root's
# /usr covers this machine's. Unlike a chroot, this leaves it its folder, its pid and /proc.
set -eu
root=${RABBITMQ4_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/daybreak/trixie}
if [ ! -x "$root/usr/lib/rabbitmq/bin/rabbitmq-server" ] || [ -e "$root/debootstrap" ]; then
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    mkdir -p "$root"
    debootstrap --variant=minbase --include=rabbitmq-server trixie "$root" ${mirror:+"$mirror"} >&2
fi
export RABBITMQ4_ROOT="$root" DAYBREAK_RABBITMQ_BIN="$root/daybreak"
mkdir -p "$DAYBREAK_RABBITMQ_BIN"
cat > "$DAYBREAK_RABBITMQ_BIN/new.$$" <<'WRAPPER'
#!/bin/sh
exec unshare --mount /bin/sh -c '
    mount --bind "$0/../usr" /usr && exec /usr/lib/rabbitmq/bin/rabbitmq-server "$@"
' "${0%/*}" "$@"
WRAPPER
chmod +x "$DAYBREAK_RABBITMQ_BIN/new.$$"
mv "$DAYBREAK_RABBITMQ_BIN/new.$$" "$DAYBREAK_RABBITMQ_BIN/rabbitmq-server"
exec "$@"
