ARG BASE_IMAGE=python:3.12.11-slim-bookworm

# The compiler, CUDA and the libraries come from toolchain/packages.lock.
FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY . .
# Such as 90, for a quicker build that serves one kind of GPU.
ARG CUDAARCHS=shipped
RUN --mount=type=cache,target=/source/build ./dev install /opt/qlinear

FROM ${BASE_IMAGE}
COPY scripts/download-requirements.txt /opt/download/
RUN python3 -m venv /opt/download && \
  /opt/download/bin/pip install --no-cache-dir --requirement /opt/download/download-requirements.txt
COPY scripts/download.py /opt/download/
COPY --from=build /opt/qlinear /opt/qlinear
# The CUDA runtime is linked in. The driver comes from the node: NVIDIA's container runtime puts it on
# the search path, and GKE's device plugin only mounts it.
ENV PATH=/opt/qlinear/bin:$PATH \
  NVIDIA_DRIVER_CAPABILITIES=compute,utility \
  LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 50051 9400
ENTRYPOINT ["qlinear-server"]
CMD ["--help"]
