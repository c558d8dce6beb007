"""The sync handlers of peer_relay.py. Each worker thread keeps a connection."""

import os
import threading

import psycopg
from base import HIT

from relay_pg import Handlers

handlers = Handlers()
local = threading.local()
hit = HIT.format("%s")


@handlers.channel("insert")
def insert(run):
    if not hasattr(local, "cursor"):
        local.cursor = psycopg.connect(os.environ["RELAY_PG_DSN"], autocommit=True).cursor()
    local.cursor.execute(hit, [int(run.payload)])


@handlers.channel("noop")
def noop(run):
    pass
