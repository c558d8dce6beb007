-- What users read. Each function shows only the channels that its caller was granted.

CREATE OR REPLACE VIEW pgrelay.job AS
SELECT q.id, q.name, q.channel, q.payload, q.schedule, q.timezone,
       CASE WHEN q.paused_at IS NOT NULL THEN 'paused'
            WHEN (SELECT bool_or(r.token IS NOT NULL) FROM pgrelay.run r WHERE r.job_id = q.id) THEN 'running'
            WHEN NOT c.enabled THEN 'channel disabled'
            WHEN q.unreadable IS NOT NULL THEN 'unreadable'
            WHEN (SELECT bool_or(r.failures > 0) FROM pgrelay.run r WHERE r.job_id = q.id) THEN 'retrying'
            WHEN q.next_run_at IS NULL AND q.due_at IS NULL THEN 'awaiting processor'
            ELSE 'scheduled' END AS state,
       q.paused_at IS NOT NULL AS paused,
       CASE WHEN q.paused_at IS NULL THEN q.next_run_at END AS next_run_at,
       q.next_run_at AS next_scheduled_at,
       CASE WHEN q.count_from IS NOT NULL THEN q.next_run_at END AS pending_first_run_at,
       q.last_scheduled_at, t.last_run_at, t.last_outcome, t.run_count, t.success_count,
       q.created_at, t.first_run_at, q.expire_at, q.run_as, q.timeout_seconds, q.detached, q.overlap,
       q.missed, q.max_retries, q.keep_last, q.jitter_seconds, q.on_failure, q.metadata, q.schema_version,
       q.source, (SELECT system_id FROM pgrelay.installation) AS system_id,
       q.name_key AS sort_key
FROM pgrelay.queue q
LEFT JOIN pgrelay.tally t ON t.job_id = q.id
LEFT JOIN pgrelay.channel c ON c.name = q.channel
WHERE q.state = 'live' AND q.name IS NOT NULL;

-- In order of name. For the next page, pass the last name as p_after; for the one before, the first as p_before.
CREATE OR REPLACE FUNCTION pgrelay.list_scheduled_jobs(
    p_search text DEFAULT NULL, p_channel text DEFAULT NULL, p_state text DEFAULT NULL,
    p_failing boolean DEFAULT NULL, p_source text DEFAULT NULL,
    p_after text DEFAULT NULL, p_limit integer DEFAULT NULL, p_before text DEFAULT NULL
) RETURNS SETOF pgrelay.job LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off
SET enable_seqscan = off AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
    most integer := pgrelay._limit(p_limit);
    wanted text := pgrelay._choice('state', p_state,
        '{scheduled,running,retrying,paused,awaiting processor,channel disabled,unreadable}');
    -- These states are rare, so start from the few jobs that may have them.
    few bigint[] := CASE
        WHEN p_failing THEN ARRAY(SELECT pgrelay._failing_jobs())
        WHEN wanted IN ('running', 'retrying') THEN ARRAY(SELECT job_id FROM pgrelay.run WHERE job_id IS NOT NULL)
        WHEN wanted = 'unreadable' THEN ARRAY(SELECT id FROM pgrelay.queue WHERE state = 'live' AND unreadable IS NOT NULL)
    END;
    channels text[] := CASE WHEN wanted = 'channel disabled' THEN ARRAY(SELECT name FROM pgrelay.channel WHERE NOT enabled) END;
BEGIN
    -- Until its first ANALYZE the planner takes live jobs to be rare, and would sort them all.
    PERFORM set_config('enable_sort', 'off', true) WHERE few IS NULL;
    RETURN QUERY
    WITH matching AS NOT MATERIALIZED (
        SELECT * FROM pgrelay.job j
        WHERE pgrelay._within(j.channel, scope) AND pgrelay._within(j.channel, channels)
          AND (pgrelay._key(p_search) IS NULL OR strpos(j.sort_key, pgrelay._key(p_search) COLLATE "C") > 0)
          AND (p_channel IS NULL OR j.channel = pgrelay._key(p_channel) COLLATE "C")
          AND (p_source IS NULL OR j.source = p_source)
          AND (few IS NULL OR j.id = ANY (few))
          AND (p_failing IS NOT FALSE OR j.id NOT IN (SELECT pgrelay._failing_jobs()))
          AND CASE wanted WHEN 'paused' THEN j.paused
                          WHEN 'awaiting processor' THEN j.next_scheduled_at IS NULL ELSE true END
          AND (wanted IS NULL OR j.state = wanted)
          AND j.sort_key > coalesce(pgrelay._key(p_after), '') COLLATE "C"
    )
    (SELECT * FROM matching WHERE p_before IS NULL ORDER BY sort_key LIMIT most)
    UNION ALL
    (SELECT * FROM (SELECT * FROM matching WHERE sort_key < pgrelay._key(p_before) COLLATE "C"
                    ORDER BY sort_key DESC LIMIT most) page ORDER BY sort_key);
END $$;

-- running, failing and paused mean what they do as filters of list_scheduled_jobs().
CREATE OR REPLACE FUNCTION pgrelay.count_jobs(OUT total bigint, OUT running bigint, OUT failing bigint, OUT paused bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
    busy bigint[] := ARRAY(SELECT job_id FROM pgrelay.run WHERE token IS NOT NULL AND job_id IS NOT NULL);
    failed bigint[] := ARRAY(SELECT pgrelay._failing_jobs());
BEGIN
    WITH mine AS NOT MATERIALIZED (SELECT * FROM pgrelay.job WHERE pgrelay._within(channel, scope))
    SELECT (SELECT count(*) FROM mine), (SELECT count(*) FROM mine m WHERE m.id = ANY (busy) AND NOT m.paused),
           (SELECT count(*) FROM mine m WHERE m.id = ANY (failed)), (SELECT count(*) FROM mine m WHERE m.paused)
    INTO total, running, failing, paused;
END $$;

-- No row if there is no such job.
CREATE OR REPLACE FUNCTION pgrelay.get_job(p_name text) RETURNS SETOF pgrelay.job
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
BEGIN
    RETURN QUERY SELECT * FROM pgrelay.job
    WHERE sort_key = pgrelay._key(p_name) COLLATE "C" AND pgrelay._within(channel, scope);
END $$;

-- Newest first. For the next page, pass the last id as p_before.
CREATE OR REPLACE FUNCTION pgrelay.list_log(
    p_queue_id bigint DEFAULT NULL, p_channel text DEFAULT NULL, p_outcome text DEFAULT NULL,
    p_before bigint DEFAULT NULL, p_limit integer DEFAULT 20
) RETURNS SETOF pgrelay.log LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off
SET enable_sort = off AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
    most integer := pgrelay._limit(p_limit);
    wanted text := pgrelay._choice('outcome', p_outcome, '{ok,error,cancelled,expired,overlap_skipped,missed,lost}');
BEGIN
    RETURN QUERY
    SELECT * FROM pgrelay.log
    WHERE pgrelay._within(channel, scope)
      -- A range, and the order below, keep one job's history on its own index.
      AND (p_queue_id IS NULL OR queue_id BETWEEN p_queue_id AND p_queue_id)
      AND (p_channel IS NULL OR channel = pgrelay._key(p_channel) COLLATE "C")
      AND (wanted IS NULL OR outcome = wanted)
      AND (p_before IS NULL OR id < p_before)
    ORDER BY CASE WHEN p_queue_id IS NOT NULL THEN queue_id END DESC, id DESC LIMIT most;
END $$;

-- History outlives its job: with no live job of that name, this reads the last one that had it.
CREATE OR REPLACE FUNCTION pgrelay.job_history(p_name text, p_limit integer DEFAULT 20, p_before bigint DEFAULT NULL)
RETURNS SETOF pgrelay.log LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
    wanted text := pgrelay._key(p_name);
    job_id bigint := coalesce(
        (SELECT id FROM pgrelay.get_job(p_name)),
        (SELECT max(id + 0) FROM pgrelay.queue
         WHERE finished_at IS NOT NULL AND name_key = wanted COLLATE "C" AND pgrelay._within(channel, scope)),
        (SELECT max(id + 0) FROM pgrelay.former_job WHERE name_key = wanted COLLATE "C" AND pgrelay._within(channel, scope)));
BEGIN
    IF job_id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    RETURN QUERY SELECT * FROM pgrelay.list_log(job_id, p_before => p_before, p_limit => p_limit);
END $$;

-- The newest log rows of each of several jobs.
CREATE OR REPLACE FUNCTION pgrelay.recent_runs(p_job_ids bigint[], p_limit integer DEFAULT 20)
RETURNS SETOF pgrelay.log LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._scope(false);
    SELECT entry.* FROM unnest(p_job_ids) job_id, pgrelay.list_log(job_id, p_limit => p_limit) entry
    WHERE job_id IS NOT NULL;
$$;

-- Running work first, then waiting work in the order it is due.
CREATE OR REPLACE FUNCTION pgrelay.list_runs(
    p_channel text DEFAULT NULL, p_job text DEFAULT NULL, p_limit integer DEFAULT NULL
) RETURNS TABLE (
    id bigint, queue_id bigint, job text, channel text, state text, scheduled_at timestamptz,
    run_at timestamptz, started_at timestamptz, attempt integer, manual boolean, processor text, pid integer,
    progress text
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
    most integer := pgrelay._limit(p_limit);
    only_job bigint := (SELECT j.id FROM pgrelay.get_job(p_job) j);
BEGIN
    RETURN QUERY
    SELECT r.id, coalesce(r.job_id, r.id), r.job, r.channel,
           CASE WHEN r.token IS NOT NULL THEN 'running' WHEN r.failures > 0 THEN 'retrying' ELSE 'waiting' END,
           r.scheduled_at, r.run_at, CASE WHEN r.token IS NOT NULL THEN r.claimed_at END,
           r.attempt, r.manual, r.processor, CASE WHEN r.token IS NOT NULL THEN r.backend_pid END, r.progress
    FROM pgrelay.run r
    WHERE pgrelay._within(r.channel, scope)
      AND (p_channel IS NULL OR r.channel = pgrelay._key(p_channel) COLLATE "C")
      AND (p_job IS NULL OR r.job_id = only_job)
    ORDER BY r.token IS NULL, r.run_at, r.id LIMIT most;
END $$;

-- A Processor may read this too, for its metrics. backlog counts due runs, up to 100,000.
CREATE OR REPLACE FUNCTION pgrelay.list_channels() RETURNS TABLE (
    name text, lane text, action text, enabled boolean, max_retries integer, concurrency_mode text,
    timeout_seconds integer, node text, public boolean, keep_log boolean,
    processors bigint, running bigint, backlog bigint, oldest_due_at timestamptz, artifact_count bigint
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    scope text[] := CASE WHEN NOT pgrelay._caller_has('pgrelay') THEN pgrelay._scope(false) END;
BEGIN
    RETURN QUERY
    SELECT c.name, c.lane, c.action, c.enabled, c.max_retries, c.concurrency_mode, c.timeout_seconds,
           c.node, c.public, c.keep_log,
           (SELECT count(*) FROM pgrelay.processor p WHERE pgrelay._alive(p) AND pgrelay._serves(p, c)),
           (SELECT count(*) FROM pgrelay.run r WHERE r.channel = c.name AND r.token IS NOT NULL),
           due.count, due.min, coalesce((SELECT made FROM pgrelay.artifact_tally a WHERE a.channel = c.name), 0)
    FROM pgrelay.channel c, LATERAL (
        SELECT count(*), min(w.run_at) FROM (
            SELECT r.run_at FROM pgrelay.run r
            WHERE r.channel = c.name AND r.token IS NULL AND r.run_at <= statement_timestamp() LIMIT 100000) w
    ) due
    WHERE pgrelay._within(c.name, scope) ORDER BY c.name;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.list_processors() RETURNS TABLE (
    id text, state text, alive boolean, host text, pid integer, node text, workers integer,
    handlers text[], version text, started_at timestamptz, heartbeat_at timestamptz, running bigint
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scope text[] := pgrelay._scope(false);
BEGIN
    RETURN QUERY
    SELECT p.id, p.state, pgrelay._alive(p), p.host, p.pid, p.node, p.workers,
           ARRAY(SELECT h FROM unnest(p.handlers) h WHERE pgrelay._within(h, scope)),
           p.version, p.started_at, p.heartbeat_at,
           (SELECT count(*) FROM pgrelay.run r
            WHERE r.token IS NOT NULL AND r.processor = p.id AND pgrelay._within(r.channel, scope))
    FROM pgrelay.processor p ORDER BY p.started_at;
END $$;
