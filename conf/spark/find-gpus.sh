#!/usr/bin/env bash
# Spark's discovery script: the GPUs that this host or container sees, numbered as torch numbers them.
set -euo pipefail

if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then
  IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
else
  mapfile -t gpus < <(nvidia-smi --query-gpu=uuid --format=csv,noheader)
fi
addresses=
for index in "${!gpus[@]}"; do addresses+="${addresses:+, }\"$index\""; done
echo "{\"name\": \"gpu\", \"addresses\": [$addresses]}"
