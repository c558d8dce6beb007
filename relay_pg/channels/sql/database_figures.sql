-- Only what any login may read, so that the Processor's role needs no further grant.
SELECT json_build_object(
    'name', d.datname,
    'server_version', current_setting('server_version'),
    'uptime_seconds', round(date_part('epoch', now() - pg_postmaster_start_time())),
    'size_bytes', pg_database_size(d.oid),
    'connections', s.numbackends,
    'server_connections', (SELECT sum(numbackends) FROM pg_catalog.pg_stat_database),
    'max_connections', current_setting('max_connections')::integer,
    'waiting_locks', (SELECT count(*) FROM pg_catalog.pg_locks WHERE NOT granted),
    'commits', s.xact_commit,
    'rollbacks', s.xact_rollback,
    'deadlocks', s.deadlocks,
    'temp_bytes', s.temp_bytes,
    'cache_hit_percent', round(100.0 * s.blks_hit / nullif(s.blks_hit + s.blks_read, 0), 1),
    'transaction_id_age', age(d.datfrozenxid))
FROM pg_catalog.pg_database d JOIN pg_catalog.pg_stat_database s ON s.datid = d.oid
WHERE d.datname = current_database();
