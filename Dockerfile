# The same image as `cargo xtask dist` makes without Docker: the binary, its libraries, and root certificates.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin smartnat
RUN mkdir -p /image/usr/bin \
    && strip -o /image/usr/bin/smartnat target/release/smartnat \
    && cp --parents --dereference --target-directory /image /etc/ssl/certs/ca-certificates.crt \
        $(ldd target/release/smartnat | grep -o '/[^ ]*')

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
ENTRYPOINT ["smartnat"]
