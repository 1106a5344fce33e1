# `megenginelite serve` in a container. From the repository's root:
#
#   docker build -f examples/deploy/Dockerfile -t megenginelite .
#   docker run -p 127.0.0.1:8080:8080 -v "$PWD/examples/models:/models:ro" megenginelite /models/digits.mge
#
# That image has only the CPU. For a GPU, give a base that has its runtime and its kernel compiler, and a C library no
# older than Debian 12's: --build-arg BASE=rocm/dev-ubuntu-24.04, or BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04.
ARG BASE=debian:12-slim

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM $BASE
COPY --from=build /usr/local/bin/megenginelite /usr/local/bin/
# Mount a volume here to keep compiled GPU kernels from one start to the next.
ENV MEGENGINELITE_CACHE_DIR=/tmp/megenginelite
USER 65532
EXPOSE 8080
ENTRYPOINT ["megenginelite", "serve", "--listen=0.0.0.0:8080"]
