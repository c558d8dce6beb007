"""Run one workload against one scheduler on a fresh cluster; print one JSON line."""

import argparse
import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psycopg
import wide
import workloads
from base import HITS_TABLE, Peer, Unsupported

from relay_pg.tools.embedded_cluster import Cluster

WORKLOADS = workloads.WORKLOADS | wide.WORKLOADS


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peer", help="NAME or NAME:VARIANT for peer_NAME.py, or 'none' for PostgreSQL alone")
    add("workload", choices=WORKLOADS)
    add("-n", type=int, help="number of jobs or events")
    add("--seconds", type=float, help="time to watch (punctuality, idle) or allow (burst, drain)")
    add("--handler", choices=["insert", "noop"], default="insert", help="for drain")
    add("--any-second", action="store_true", help="burst at any second the peer's cron can name")
    add("--unsettled", action="store_true", help="idle: count the first autovacuum too")
    add("--set", action="append", default=[], metavar="KEY=JSON", help="override a variant option")
    add("--keep-logs", action="store_true")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    os.environ["TZ"] = "UTC"
    name, _, variant = args.peer.partition(":")
    kind = Peer if name == "none" else importlib.import_module(f"peer_{name}").PEER
    variant = variant or next(iter(kind.variants))
    overrides = {key: json.loads(value) for key, value in (s.split("=", 1) for s in args.set)}
    home = Path(tempfile.mkdtemp(prefix="peerbench-"))
    peer = kind(home, kind.variants[variant] | overrides)
    result = {"peer": f"{name}:{variant}", "workload": args.workload, "options": peer.options}
    result["load_before"] = round(os.getloadavg()[0], 2)
    peer.server = Cluster(home, {"unix_socket_directories": peer.sockets, **peer.server_settings()})
    try:
        peer.sockets.mkdir()
        peer.server.hand_over(home)
        peer.server.init()
        peer.server.start()
        with psycopg.connect(peer.dsn, autocommit=True) as peer.db:
            peer.db.execute(HITS_TABLE)
            result["postgres"] = peer.scalar("SHOW server_version").split()[0]
            result["version"] = peer.install()
            try:
                result |= WORKLOADS[args.workload](peer, args)
                result["failures"] = peer.failures()
            except Unsupported as why:
                result["skipped"] = str(why)
            finally:
                peer.stop()
    finally:
        peer.server.close("immediate")
        if args.keep_logs:
            print(f"logs in {home}", file=sys.stderr)
        else:
            shutil.rmtree(home)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
