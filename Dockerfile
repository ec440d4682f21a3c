ARG BUILD_IMAGE=python:3.12.11-slim-bookworm
ARG RUN_IMAGE=ubuntu:noble-20250716

# The compiler, CUDA and the libraries come from toolchain/packages.lock.
FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN ./dev install /opt/qlinear

# The CUDA runtime is linked in, and NVIDIA's container runtime supplies the driver if there is a GPU.
FROM ${RUN_IMAGE}
COPY --from=build /opt/qlinear /opt/qlinear
ENV PATH=/opt/qlinear/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 50051 9400
ENTRYPOINT ["qlinear-server"]
CMD ["--help"]
