# From the repository's root: docker build -f docker/Dockerfile --target cpu -t sparkseq:cpu .
# All the work is in install.sh and entrypoint.sh, which also run without Docker: see rehearse.sh.

FROM debian:bookworm-slim AS base
COPY . /opt/sparkseq
ENV PATH=/opt/sparkseq/.venv/bin:$PATH
WORKDIR /work
ENTRYPOINT ["/opt/sparkseq/docker/entrypoint.sh"]
CMD ["sparkseq", "doctor"]

# torch's wheels bring CUDA, cuDNN and NCCL. NVIDIA's container toolkit brings the driver.
FROM base AS cuda
RUN /opt/sparkseq/docker/install.sh cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 185:185

FROM base AS cpu
RUN /opt/sparkseq/docker/install.sh cpu
USER 185:185
