# The image for deploy/kubernetes. It has never been built.
#   docker build -f deploy/Dockerfile -t registry.example/kvsev .
FROM rust:1.89-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p kvsev-cli

FROM debian:bookworm-slim
# curl asks the key broker, and the authorities are for the bucket's TLS.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/kvsev /source/deploy/dstack-key /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["kvsev"]
