#!/usr/bin/env python3
"""Serves the image in an archive of image.py's, over TLS and under every name and tag, as a registry would."""

import argparse
import base64
import hashlib
import json
import ssl
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def describe(kind: str, data: bytes) -> dict[str, object]:
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(data), "size": len(data)}


def member(archive: str, name: str) -> bytes:
    with tarfile.open(archive) as tar:
        file = tar.extractfile(name)
        if file is None:
            raise SystemExit(f"{archive} has no file {name}")
        return file.read()


class Registry(BaseHTTPRequestHandler):
    manifest: ClassVar[bytes]
    blobs: ClassVar[dict[str, bytes]]
    login: ClassVar[str | None]

    def look_up(self) -> tuple[int, bytes]:
        path = self.path.partition("?")[0]
        if self.login and self.headers["Authorization"] != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return 401, b"{}"
        if path == "/v2/":
            return 200, b"{}"
        if "/manifests/" in path:
            return 200, self.manifest
        blob = self.blobs.get(path.rpartition("/")[2])
        return (404, b"{}") if blob is None else (200, blob)

    def do_HEAD(self) -> None:
        status, body = self.look_up()
        self.send_response(status)
        self.send_header("Content-Type", MANIFEST if body is self.manifest else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", digest(body))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="lab"')
        self.end_headers()

    def do_GET(self) -> None:
        self.do_HEAD()
        self.wfile.write(self.look_up()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive")
    parser.add_argument("address")
    parser.add_argument("port", type=int)
    parser.add_argument("pem", help="the server's key and certificate")
    parser.add_argument("login", nargs="?", help="USER:PASSWORD, which every request then needs")
    args = parser.parse_args()

    # The label makes it an image that no node has.
    settings = json.loads(member(args.archive, "config.json"))
    settings["config"]["Labels"] = {"served-on": str(args.port)}
    config, layer = json.dumps(settings).encode(), member(args.archive, "layer.tar")
    parts = {"config": describe("config.v1+json", config), "layers": [describe("layer.v1.tar", layer)]}
    Registry.manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()
    Registry.blobs = {digest(blob): blob for blob in (config, layer)}
    Registry.login = args.login

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(args.pem)
    server = ThreadingHTTPServer((args.address, args.port), Registry)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


if __name__ == "__main__":
    main()
