#!/usr/bin/env bash
# Turns a bare Debian, with this repository copied in, into the image.
#   [SPARK_VERSION=3.5] [TORCH=torch==2.13.0] [TORCH_INDEX=URL] install.sh cpu|cuda
set -euo pipefail

case "${1:-}" in
  cpu) torch=${TORCH:-torch==2.13.0} index=${TORCH_INDEX:-https://download.pytorch.org/whl/cpu} ;;
  cuda) torch=${TORCH:-torch==2.14.1} index=${TORCH_INDEX:-} ;;
  *) echo "usage: install.sh cpu|cuda" >&2; exit 2 ;;
esac
home=$(cd "$(dirname "$0")/.." && pwd)
python=$home/.venv/bin/python
compilers=(g++ make python3-dev)
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 XDG_CACHE_HOME=/tmp/build

mkdir -p /usr/share/man/man1 # Java's package needs it, and the slim image has none.
apt-get update -qq
apt-get install -qq --no-install-recommends \
  ca-certificates libgomp1 libnss-wrapper openjdk-17-jre-headless procps python3 python3-venv tini "${compilers[@]}"

# Debian's own pip takes Jinja2 and jinja2 for two projects, and so discards wheels that torch's index offers.
python3 -m venv --upgrade-deps "$home/.venv"
"$python" -m pip install -q ${index:+--index-url "$index"} "$torch"
# sparkseq refuses Connect on Spark 3.5, whose client would hold NumPy at a version that pyarrow refuses.
if [[ ${SPARK_VERSION:-} == 3.* ]]; then extras=demo; else extras=connect,demo; fi
"$python" -m pip install -q "${home}[$extras]" ${SPARK_VERSION:+"pyspark==$SPARK_VERSION.*"}
"$python" -m sparkseq install-horovod

apt-get purge -qq --autoremove "${compilers[@]}"
rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb "$XDG_CACHE_HOME"

# Without the compilers, both must still load. A build with no GPU at hand would settle for a Horovod with no NCCL.
"$python" -c "from sparkseq.distributed.horovod_backend import HAS_NCCL; assert HAS_NCCL == ('$1' == 'cuda')"
"$python" -P -c "from sparkseq.nn.kernel.library import library; assert library()"
"$python" -P -m sparkseq doctor

# 185 is the user of Spark's own images.
groupadd --gid 185 sparkseq
useradd --uid 185 --gid 185 --create-home sparkseq
# Spark fetches a job's files into the working directory, and Kubernetes may choose any user.
install -d -m 1777 -o sparkseq -g sparkseq /work
