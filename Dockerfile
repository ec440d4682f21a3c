ARG BUILD_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUN_IMAGE=ubuntu:noble-20250716

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY scripts/packages.sh scripts/
RUN bash -c 'source scripts/packages.sh && install_packages "${build_packages[@]}"'
COPY . .
RUN cmake -B /build -G Ninja -DQLINEAR_TESTS=OFF -DCMAKE_INSTALL_PREFIX=/opt/qlinear \
    && cmake --build /build \
    && cmake --install /build --strip \
    && cmake --install /build --component libraries

# The CUDA runtime is linked in, and NVIDIA's container runtime supplies the driver if there is a GPU.
FROM ${RUN_IMAGE}
COPY --from=build /opt/qlinear /opt/qlinear
ENV PATH=/opt/qlinear/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 50051 9400
ENTRYPOINT ["qlinear-server"]
CMD ["--help"]
