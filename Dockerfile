# Any image with Rust 1.95 or newer, a C compiler and a static C library.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo xtask build

FROM scratch
COPY --from=build /src/target/dist/kubeturn /usr/local/bin/kubeturn
USER 65532
ENTRYPOINT ["/usr/local/bin/kubeturn"]
