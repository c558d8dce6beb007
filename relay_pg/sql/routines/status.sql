-- One row per check. It names what is wrong, and reads a bounded number of rows to find out.

CREATE OR REPLACE FUNCTION pgrelay._finding(p_name text, p_culprits text[], p_problem text, p_fine text)
RETURNS TABLE (name text, ok boolean, detail text) LANGUAGE sql STABLE AS $$
    SELECT p_name, total = 0, CASE WHEN total = 0 THEN p_fine ELSE format(
        p_problem, array_to_string(p_culprits[:5], ', ')
        || CASE WHEN total > 100 THEN ' and many more' WHEN total > 5 THEN format(' and %s more', total - 5) ELSE '' END
    ) END
    FROM cardinality(p_culprits) total
$$;

CREATE OR REPLACE FUNCTION pgrelay._waits_its_turn(p_run pgrelay.run) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pgrelay.run WHERE job_id = p_run.job_id AND id - p_run.id < 0)
       AND (pgrelay._job_of(p_run)).overlap <> 'parallel'
$$;

-- Jobs whose last attempt failed, whether or not a retry is to come.
CREATE OR REPLACE FUNCTION pgrelay._failing_jobs() RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT job_id FROM pgrelay.tally WHERE failing
    UNION SELECT job_id FROM pgrelay.run WHERE failures > 0 AND job_id IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION pgrelay.status() RETURNS TABLE (name text, ok boolean, detail text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    scope text[] := CASE WHEN NOT pgrelay._caller_has('pgrelay') THEN pgrelay._scope(false) END;
    overdue timestamptz := statement_timestamp() - interval '30 seconds';
    alive bigint := (SELECT count(*) FROM pgrelay.processor p WHERE pgrelay._alive(p));
    -- A disabled channel is somebody's decision, not a fault.
    watched text[] := ARRAY(SELECT c.name FROM pgrelay.channel c WHERE c.enabled AND pgrelay._within(c.name, scope));
BEGIN
    RETURN QUERY SELECT 'processors', alive > 0, CASE alive
        WHEN 0 THEN 'No Processor is alive. Start one with `relay-pg run`.'
        WHEN 1 THEN '1 Processor is alive.'
        ELSE alive || ' Processors are alive.' END;

    RETURN QUERY SELECT * FROM pgrelay._finding('overdue', ARRAY(
        SELECT DISTINCT late.name FROM (
            SELECT q.name FROM unnest(watched) w (channel), LATERAL (
                SELECT j.name FROM pgrelay.queue j
                WHERE j.state = 'live' AND j.channel = w.channel COLLATE "C" AND j.due_at < overdue
                  -- A job that waits for its own run or retry is doing as it was told.
                  AND NOT EXISTS (SELECT FROM pgrelay.run r WHERE r.job_id = j.id OFFSET 0)
                LIMIT 101) q
            UNION ALL
            SELECT r.job FROM unnest(watched) w (channel), LATERAL (
                SELECT u.job FROM pgrelay.run u
                WHERE u.token IS NULL AND u.channel = w.channel COLLATE "C" AND u.track IN ('job', 'detached')
                  AND u.run_at < overdue AND u.job IS NOT NULL
                  AND NOT pgrelay._waits_its_turn(u)
                LIMIT 101) r
            LIMIT 101) late ORDER BY 1),
        'Due for over 30 seconds and not started: %s.', 'No job is overdue.');

    RETURN QUERY SELECT * FROM pgrelay._finding('stuck', ARRAY(
        SELECT format('%s on %s', coalesce(r.job, format('run %s of %s', r.id, r.channel)), r.processor)
        FROM pgrelay.run r
        WHERE r.token IS NOT NULL AND pgrelay._within(r.channel, scope)
          AND r.claimed_at < statement_timestamp() - interval '5 seconds'
          AND r.claimed_at < statement_timestamp() - make_interval(secs => pgrelay._timeout_of(r) + 5)
        LIMIT 101),
        'Still running well past the timeout: %s. Restart that Processor.', 'No run has outlived its timeout.');

    RETURN QUERY SELECT * FROM pgrelay._finding('unserved', ARRAY(
        SELECT c.name || concat(' (node ' || c.node || ')') FROM pgrelay.channel c
        WHERE c.name = ANY (watched)
          AND NOT EXISTS (SELECT FROM pgrelay.processor p WHERE pgrelay._alive(p) AND pgrelay._serves(p, c))
          AND (EXISTS (SELECT FROM pgrelay.run r WHERE r.channel = c.name AND r.token IS NULL OFFSET 0)
               OR EXISTS (SELECT FROM pgrelay.queue q
                          WHERE q.channel = c.name AND q.state = 'live' AND q.due_at IS NOT NULL OFFSET 0))
        ORDER BY 1),
        'No live Processor serves these channels: %s. Start one with the --node or --handlers they need.',
        'Every channel with work has a Processor.');

    RETURN QUERY SELECT * FROM pgrelay._finding('failing', ARRAY(
        SELECT q.name FROM pgrelay._failing_jobs() job_id, LATERAL (SELECT * FROM pgrelay.queue WHERE id = job_id OFFSET 0) q
        WHERE q.state = 'live' AND q.paused_at IS NULL AND pgrelay._within(q.channel, scope)
        LIMIT 101),
        'The last run failed: %s. See why with `relay-pg history NAME`.', 'No job is failing.');

    RETURN QUERY SELECT * FROM pgrelay._finding('unreadable', ARRAY(
        SELECT q.name FROM pgrelay.queue q
        WHERE q.state = 'live' AND q.unreadable IS NOT NULL AND pgrelay._within(q.channel, scope) LIMIT 101),
        'A Processor cannot read the schedule of: %s. Upgrade relay-pg and tzdata there.',
        'Every schedule can be read.');

    -- Only zone rules can tell that every time of a wildcard spec falls in a gap.
    RETURN QUERY SELECT * FROM pgrelay._finding('never', ARRAY(
        SELECT q.name FROM unnest(watched) w (channel), LATERAL (
            SELECT j.name FROM pgrelay.queue j
            WHERE j.state = 'live' AND j.channel = w.channel COLLATE "C" AND j.due_at = 'infinity' LIMIT 101) q
        LIMIT 101),
        'No occurrence is left in the job''s time zone: %s. Change the schedule.', 'Every job has a next occurrence.');

    RETURN QUERY SELECT * FROM pgrelay._finding('pruning', ARRAY(
        SELECT DISTINCT format('%s (%s)', d.channel, d.error) FROM pgrelay.discard d
        WHERE d.error IS NOT NULL AND pgrelay._within(d.channel, scope) LIMIT 101),
        'Old artifacts could not be deleted, and will be tried again: %s.', 'No artifact has failed to be deleted.');
END $$;
