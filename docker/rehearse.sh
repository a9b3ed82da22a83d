#!/usr/bin/env bash
# The image without a Docker engine: install.sh in a debootstrap root of its base, and then the cluster's tests with
# every host in that root, as the image's user. It needs root, debootstrap, iproute2 and `make setup`.
#   docker/rehearse.sh cpu|cuda FOLDER
set -euo pipefail

target=${1:?usage: rehearse.sh cpu|cuda FOLDER}
root=$(realpath -m "${2:?usage: rehearse.sh cpu|cuda FOLDER}")
cd "$(dirname "$0")/.."

mkdir "$root"
debootstrap --variant=minbase "$(sed -n 's/^FROM debian:\([a-z]*\).*/\1/p' docker/Dockerfile)" "$root" >/dev/null
mkdir -p "$root/opt/sparkseq"
sed -n 's/^!//p' .dockerignore | xargs cp -r -t "$root/opt/sparkseq"

# pip there reaches packages as it does here: with the same certificates, and any folder of wheels.
mkdir -p "$root/usr/local/share"
cp -r /usr/local/share/ca-certificates "$root/usr/local/share"
# shellcheck disable=SC2016
unshare --mount bash -euc '
  for folder in /proc /dev ${PIP_FIND_LINKS:-}; do
    if [ -d "$folder" ]; then mkdir -p "$0$folder" && mount --rbind "$folder" "$0$folder"; fi
  done
  PATH=/usr/sbin:/usr/bin exec chroot "$0" /opt/sparkseq/docker/install.sh "$1"' "$root" "$target"

SPARKSEQ_IMAGE_ROOT=$root .venv/bin/pytest tests/cluster
