"""What to try when the ranks cannot start their devices, or cannot sum."""

OPEN_PORTS = "Let the executors reach each other on every TCP port; SPARK_LOCAL_IP chooses a host's address."
WHAT_TO_TRY = (
    f"{OPEN_PORTS}\n"
    "On GPUs, set these as spark.executorEnv.NAME: NCCL_DEBUG=INFO to see what NCCL does, NCCL_SOCKET_IFNAME to choose "
    "the network, NCCL_P2P_DISABLE=1 if GPUs share a host, NCCL_IB_DISABLE=1 to rule out InfiniBand.\n"
    "In a container, NCCL needs shared memory: --shm-size=1g --ulimit memlock=-1, or NCCL_SHM_DISABLE=1."
)
CHECK_GPUS = "Check that nvidia-smi answers on every host, and that no other process holds the GPUs."
