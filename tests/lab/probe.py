#!/usr/bin/env python3
"""Writes to the API through the load balancer ten times a second, with no retries.

    lab run probe.py COMMAND...    while the command runs; exits with its status
    lab run probe.py --until-eof   until standard input closes

Then prints one line of JSON: the time, the writes, those that failed and the longest gap between successes.
Each failure also goes to standard error, with its time.
"""

import base64
import http.client
import json
import os
import re
import select
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

PATH = "/api/v1/namespaces/default/configmaps/availability-probe?fieldManager=probe&force=true"


def tls_context(kubeconfig: str) -> ssl.SSLContext:
    def field(name: str) -> str:
        return base64.b64decode(re.findall(rf"{name}: (\S+)", kubeconfig)[0]).decode()

    context = ssl.create_default_context(cadata=field("certificate-authority-data"))
    with tempfile.NamedTemporaryFile("w") as pem:
        pem.write(field("client-certificate-data") + field("client-key-data"))
        pem.flush()
        context.load_cert_chain(pem.name)
    return context


def write(host: str, context: ssl.SSLContext, number: int) -> str | None:
    """Returns the kind of failure, if the write failed."""
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "availability-probe"},
        "data": {"n": str(number)},
    }
    connection = http.client.HTTPSConnection(host, context=context, timeout=5)
    try:
        connection.request("PATCH", PATH, json.dumps(body), {"Content-Type": "application/apply-patch+yaml"})
        response = connection.getresponse()
        return None if response.status < 300 else f"HTTP {response.status}: {response.read(300).decode().strip()}"
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__
    finally:
        connection.close()


def probe(host: str, context: ssl.SSLContext, finished: Callable[[], bool]) -> None:
    start = last_success = time.monotonic()
    sent, longest_gap, failures = 0, 0.0, Counter[str]()
    failed_writes: list[dict[str, str | float]] = []
    while not finished():
        sent += 1
        began = time.time()
        if failure := write(host, context, sent):
            failures[failure] += 1
            failed_writes.append({"began": round(began, 1), "failure": failure})
            print(f"{time.strftime('%X')} write {sent} failed: {failure}", file=sys.stderr)
        else:
            longest_gap = max(longest_gap, time.monotonic() - last_success)
            last_success = time.monotonic()
        time.sleep(0.1)
    end = time.monotonic()
    report = {
        "seconds": round(end - start, 1),
        "writes": sent,
        "failed": sum(failures.values()),
        "longest_gap_s": round(max(longest_gap, end - last_success), 1),
        "failures": failures,
        "first_failures": failed_writes[:10],
    }
    print(json.dumps(report))


def stdin_closed() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable) and not os.read(sys.stdin.fileno(), 65536)


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or "KUBECONFIG" not in os.environ:
        print(__doc__, file=sys.stderr)
        return 2
    kubeconfig = Path(os.environ["KUBECONFIG"]).read_text()
    host, context = re.findall(r"server: https://(\S+)", kubeconfig)[0], tls_context(kubeconfig)
    if arguments == ["--until-eof"]:
        probe(host, context, stdin_closed)
        return 0
    command = subprocess.Popen(arguments)
    probe(host, context, lambda: command.poll() is not None)
    return command.wait()


if __name__ == "__main__":
    sys.exit(main())
