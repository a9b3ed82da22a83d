#!/usr/bin/env bash
# The first process of a new host's namespaces. It sets the host up, and then is its init.
#   host.sh NAME FOLDER ROOT
set -euo pipefail
name=$1 folder=$2 root=$3

hostname "$name"
if [ "$root" != / ]; then
  mkdir -p "$root$folder"
  touch "$root/etc/hosts"
  for shared in /dev /sys /proc "$folder"; do mount --rbind "$shared" "$root$shared"; done
fi
mount --bind "$folder/$name.hosts" "$root/etc/hosts"
mount -t tmpfs tmpfs "$root$folder/private"
ip link set lo up
echo ready
read -r _ # Until the test has gone, however it went.
