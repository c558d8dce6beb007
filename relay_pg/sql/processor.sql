-- The Processor's statements. Keys and tokens travel as parameters, never as text, because job
-- SQL shares the Processor's role and can read its queries in pg_stat_activity.

-- name: whoami
SELECT pid, backend_start, pg_catalog.pg_postmaster_start_time(), current_setting('pgrelay.session', true)
FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid());

-- name: excess_power
SELECT session_user, r.rolname, r.rolsuper FROM pg_catalog.pg_roles r, pg_catalog.pg_namespace n
WHERE n.nspname = 'pgrelay' AND (r.rolsuper OR r.oid = n.nspowner)
  AND pg_catalog.pg_has_role(session_user, r.oid, 'MEMBER')
ORDER BY r.rolname <> session_user LIMIT 1;

-- name: lacks_role
SELECT session_user WHERE NOT pg_catalog.pg_has_role(session_user, 'pgrelay', 'USAGE');

-- name: join
SELECT pgrelay._join(%s, %s, %s, %s, %s, %s, %s::text[], %s, %s);

-- name: attach
SELECT pgrelay._attach(%s, %s, %s);

-- name: listen
LISTEN pgrelay;

-- name: survey
SELECT pgrelay._survey(%s, %s, %s, %s);

-- name: snapshot
SELECT pg_catalog.pg_current_snapshot()::text;

-- name: retire
SELECT pgrelay._retire(%s, %s, %s);

-- name: signal
-- One row for each of the backends that still exists. A backend of a login that this one
-- cannot see into counts as existing.
SELECT CASE WHEN a.backend_start IS NULL THEN false
            WHEN %s THEN pg_catalog.pg_terminate_backend(a.pid)
            ELSE pg_catalog.pg_cancel_backend(a.pid) END
FROM unnest(%s::integer[], %s::timestamptz[]) b (pid, backend_start)
JOIN pg_catalog.pg_stat_activity a ON a.pid = b.pid AND a.datname = pg_catalog.current_database()
WHERE a.backend_start = b.backend_start
   OR (a.backend_start IS NULL AND pg_catalog.pg_has_role(a.usesysid, 'pgrelay', 'USAGE'));

-- name: busy
SELECT pid FROM pg_catalog.pg_stat_activity WHERE pid = ANY (%s::integer[]) AND state !~ '^idle';

-- name: due_jobs
SELECT * FROM pgrelay._due_jobs(%s, %s, %s, %s, %s::text[], %s::bigint[]);

-- name: fire
SELECT * FROM pgrelay._fire(%s, %s, %s::json, to_timestamp(%s));

-- name: report_unreadable
SELECT pgrelay._report_unreadable(%s, %s, %s, %s, %s);

-- name: claim
SELECT date_part('epoch', batch.start_by - statement_timestamp()), batch.head, run.*
FROM pgrelay._claim(%s, %s, %s, %s, %s, %s::pgrelay.track, %s, %s, %s) batch, unnest(batch.runs) run;

-- name: release
SELECT pgrelay._release(%s, %s, %s::bigint[]);

-- name: settle
SELECT pgrelay._settle(%s, %s::bigint[], %s::bigint[], %s::bigint[], %s::jsonb);

-- name: report_progress
SELECT pgrelay._report_progress(%s, %s, %s);

-- name: claims
SELECT * FROM pgrelay._claims_of(%s, %s);

-- name: abandon
SELECT pgrelay._abandon(%s, %s);

-- name: run_actions
CALL pgrelay._run_actions(%s, %s, %s, %s, %s, %s, %s, %s, %s, NULL, NULL, NULL, NULL, NULL);

-- name: trim_actions
SELECT * FROM pgrelay._trim_actions(%s, %s);

-- name: successes
SELECT * FROM pgrelay._successes(%s, %s, %s::bigint[]);

-- name: fail_action
SELECT * FROM pgrelay._fail_action(%s, %s, %s::jsonb);

-- name: amend_actions
SELECT * FROM pgrelay._amend_actions(%s, %s, %s::jsonb);

-- name: discards
SELECT * FROM pgrelay._discards(%s, %s, %s::text[]);

-- name: discarded
SELECT pgrelay._discarded(%s, %s, %s, %s);

-- name: purge
SELECT pgrelay.purge(%s, %s);

-- name: reset
-- DISCARD ALL, in a form that can share a round trip with the next payload's settings.
-- pgrelay._run_actions() does the same between actions.
RESET ALL; RESET ROLE; CLOSE ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
SELECT pg_catalog.pg_advisory_unlock_all();

-- name: set_scheduled_at
SET pgrelay.scheduled_at = '%b';

-- name: set_role
SET ROLE %b;

-- name: users_tables
-- Which of the tables that a VACUUM or ANALYZE skipped are a user's, rather than the system's or
-- ours. A warning names no schema, so this counts: each pass over the whole database skips pg_authid,
-- and may skip every table that is not a user's. If the role is known, what it may maintain was not skipped.
WITH skipped AS (
    SELECT relname, count(*) AS times FROM unnest(%s::name[]) relname GROUP BY 1
), actor AS (
    SELECT oid FROM pg_roles WHERE %s AND rolname = coalesce(%s, session_user)
), suspect AS (
    SELECT n.nspname, c.relname, s.times, n.nspname ~ '^(pg_|information_schema$)' AS system,
           strpos(regexp_replace(lower(%s), '["\s]', '', 'g'), lower(n.nspname || '.' || c.relname)) > 0 AS named
    FROM skipped s JOIN pg_class c ON c.relname = s.relname JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'm', 'p', 'f') AND NOT EXISTS (
        SELECT FROM actor
        WHERE pg_has_role(actor.oid, c.relowner, 'USAGE') OR pg_has_role(actor.oid, 'pg_database_owner', 'USAGE')
           OR CASE WHEN current_setting('server_version_num')::int >= 170000
                   THEN has_table_privilege(actor.oid, c.oid, 'MAINTAIN') END)
), weighed AS (
    SELECT *, bool_or(named) OVER namesakes AS any_named,
           times - count(*) FILTER (WHERE system OR nspname = 'pgrelay') OVER namesakes
                   * coalesce((SELECT times FROM skipped WHERE relname = 'pg_authid'), 0) AS unexplained
    FROM suspect WINDOW namesakes AS (PARTITION BY relname)
)
SELECT DISTINCT CASE WHEN count(*) OVER (PARTITION BY relname) > unexplained THEN quote_ident(relname)
                     ELSE format('%%I.%%I', nspname, relname) END
FROM weighed WHERE unexplained > 0 AND NOT system AND (named OR NOT (any_named OR nspname = 'pgrelay'))
ORDER BY 1;
