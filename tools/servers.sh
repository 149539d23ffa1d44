#!/bin/sh
# Puts the servers that the tests of remote storage start into .venv/servers/bin. One that cannot be
# had is no failure here: its tests skip, or fail under .ci/run.
set -u

servers="$(cd "$(dirname "$0")/.." && pwd)/.venv/servers"
mkdir -p "$servers/bin"

# Installing the package would start a web server on port 80, so it is only unpacked.
unpack_nginx() (
    mkdir -p "$servers/nginx" && cd "$servers/nginx" || exit 1
    apt-get download -qq nginx 2>/dev/null || {
        $([ "$(id -u)" = 0 ] || echo sudo -n) apt-get update -qq && apt-get download -qq nginx
    } || exit 1
    dpkg-deb -x nginx_*.deb . && rm nginx_*.deb && usr/sbin/nginx -v &&
        ln -sf ../nginx/usr/sbin/nginx ../bin/nginx
)

install_seaweedfs() {
    micromamba create -q -y -p "$servers/seaweedfs" --override-channels -c conda-forge seaweedfs &&
        ln -sf ../seaweedfs/bin/weed "$servers/bin/weed"
}

[ -x "$servers/bin/nginx" ] || { command -v apt-get >/dev/null && unpack_nginx; } ||
    echo "nginx could not be had from apt; the tests will look for it on the PATH."
[ -x "$servers/bin/weed" ] || { command -v micromamba >/dev/null && install_seaweedfs; } ||
    echo "SeaweedFS could not be had through micromamba; the tests will look for weed on the PATH."
