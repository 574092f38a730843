#!/usr/bin/env bash
# ready.sh REST_PORT MODEL: succeeds if the server on this machine has a version of MODEL loaded.
# It asks for metadata, because a status is 200 even if every version is broken.
# It needs only bash, because the official image has no curl.
set -eu
exec 3<>"/dev/tcp/127.0.0.1/$1"
printf 'GET /v1/models/%s/metadata HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' "$2" >&3
read -r _ status _ <&3
[ "$status" = 200 ]
