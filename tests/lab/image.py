#!/usr/bin/env python3
"""Packs binaries and the C library they need into an image archive that `ctr images import` reads."""

import argparse
import hashlib
import io
import json
import struct
import subprocess
import tarfile
from pathlib import Path

LIB = "usr/lib/x86_64-linux-gnu"
RUNTIME = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "libgcc_s.so.1",
]
NET_LIBS = [
    "libxtables*",
    "libmnl*",
    "libnft*",
    "libnetfilter*",
    "libnfnetlink*",
    "libjansson*",
    "libgmp*",
    "libedit*",
    "libtinfo*",
    "libbsd*",
    "libmd.*",
    "xtables/*",
]
NET_TOOLS = ["iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"]
PT_INTERP = 3
# cap_net_bind_service=+ep, which the API server has in Kubernetes' own image.
NET_BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


def add_bytes(tar: tarfile.TarFile, name: str, data: bytes, mode: int = 0o755) -> None:
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data), mode
    if name == "usr/local/bin/kube-apiserver":
        info.pax_headers = {"SCHILY.xattr.security.capability": NET_BIND_SERVICE.decode()}
    tar.addfile(info, io.BytesIO(data))


def add_link(tar: tarfile.TarFile, name: str, target: str) -> None:
    info = tarfile.TarInfo(name)
    info.type, info.linkname = tarfile.SYMTYPE, target
    tar.addfile(info)


def is_static(binary: Path) -> bool:
    data = binary.read_bytes()
    if not data.startswith(b"\x7fELF\x02"):
        return False
    offset, size, count = struct.unpack_from("<32xQ14xHH", data)
    return all(struct.unpack_from("<I", data, offset + i * size)[0] != PT_INTERP for i in range(count))


def layer(args: argparse.Namespace) -> bytes:
    root, out = Path(args.root), io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        # A static binary gets nothing else, like the image that users run.
        if args.net_tools or args.shell or not all(is_static(Path(binary)) for binary in args.binaries):
            for pattern in RUNTIME + (NET_LIBS if args.net_tools else []):
                for library in sorted((root / LIB).glob(pattern)):
                    add_bytes(tar, str(library.relative_to(root)), library.read_bytes())
            add_link(tar, "lib", "usr/lib")
            add_link(tar, "lib64", LIB)
        for binary in map(Path, args.binaries):
            add_bytes(tar, f"usr/local/bin/{binary.name}", binary.read_bytes())
        if args.net_tools:
            for tool in ["xtables-nft-multi", "nft", "conntrack"]:
                add_bytes(tar, f"usr/sbin/{tool}", (root / "usr/sbin" / tool).read_bytes())
            for tool in NET_TOOLS:
                add_link(tar, f"usr/sbin/{tool}", "xtables-nft-multi")
            add_bytes(tar, "etc/protocols", b"tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n", 0o644)
        if args.shell:
            busybox = root / "usr/bin/busybox"
            add_bytes(tar, "bin/busybox", busybox.read_bytes())
            for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
                add_link(tar, f"bin/{applet}", "busybox")
    return out.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="file system that the libraries come from")
    parser.add_argument("--out", required=True)
    parser.add_argument("--tag", action="append", required=True)
    parser.add_argument("--entrypoint", action="append", help="default: the first binary")
    parser.add_argument("--net-tools", action="store_true", help="add iptables, nft and conntrack")
    parser.add_argument("--shell", action="store_true", help="add busybox")
    parser.add_argument("binaries", nargs="*")
    args = parser.parse_args()

    data = layer(args)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"],
            "Entrypoint": args.entrypoint or [f"/usr/local/bin/{Path(args.binaries[0]).name}"],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(data).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": args.tag, "Layers": ["layer.tar"]}]
    with tarfile.open(args.out, "w") as tar:
        add_bytes(tar, "layer.tar", data)
        add_bytes(tar, "config.json", json.dumps(config).encode())
        add_bytes(tar, "manifest.json", json.dumps(manifest).encode())


if __name__ == "__main__":
    main()
