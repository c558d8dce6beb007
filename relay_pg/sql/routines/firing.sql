-- Turning due jobs into runs. A Processor reads jobs, works out a step for each with
-- relay_schedule, and sends the steps back. A step applies only if its job has not changed.

CREATE OR REPLACE FUNCTION pgrelay._missed_range(p_count bigint, p_first timestamptz, p_last timestamptz)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('count', p_count, 'first', p_first, 'last', p_last)
$$;

CREATE OR REPLACE FUNCTION pgrelay._log_missed(p_job_id bigint, p_count bigint, p_first timestamptz, p_last timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrelay.log (queue_id, job, channel, outcome, scheduled_at, error, result)
    SELECT id, name, channel, 'missed', p_first,
           CASE p_count WHEN 1 THEN '1 occurrence' ELSE p_count || ' occurrences' END
               || ' passed while the job could not start.',
           pgrelay._missed_range(p_count, p_first, p_last)
    FROM pgrelay.queue WHERE id = p_job_id;
END $$;

-- What a new occurrence does, given its job's unfinished runs: run, wait, skip, or replace one.
CREATE OR REPLACE FUNCTION pgrelay._verdict(p_job_id bigint, p_overlap text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN count(*) = 0 THEN 'run'
                    WHEN bool_or(token IS NULL AND yields) THEN 'replace'
                    WHEN bool_or(token IS NULL AND attempt = 1 AND NOT manual) THEN 'wait'
                    WHEN p_overlap = 'parallel' THEN 'run'
                    ELSE p_overlap END
        FROM pgrelay.run WHERE job_id = p_job_id);
END $$;

-- Carry out a verdict other than a plain run. The newer occurrence keeps the older one's place in line.
CREATE OR REPLACE FUNCTION pgrelay._make_way(
    p_job_id bigint, p_overlap text, p_scheduled_at timestamptz, p_due_at timestamptz, p_expire_at timestamptz,
    p_yields boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    verdict text := pgrelay._verdict(p_job_id, p_overlap);
    older pgrelay.run;
BEGIN
    IF verdict = 'skip' THEN
        INSERT INTO pgrelay.log (queue_id, job, channel, outcome, scheduled_at, due_at, error)
        SELECT id, name, channel, 'overlap_skipped', p_scheduled_at, p_due_at, 'An earlier run had not finished.'
        FROM pgrelay.queue WHERE id = p_job_id;
    ELSIF verdict = 'replace' THEN
        SELECT * INTO older FROM pgrelay.run WHERE job_id = p_job_id AND (token IS NULL AND yields) IS TRUE
        LIMIT 1 FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN 'wait';
        END IF;
        UPDATE pgrelay.run SET scheduled_at = p_scheduled_at, due_at = p_due_at, expire_at = p_expire_at, yields = p_yields
        WHERE id = older.id;
        PERFORM pgrelay._log_missed(p_job_id, 1, older.scheduled_at, older.scheduled_at);
    END IF;
    RETURN verdict;
END $$;

-- Jobs that await a Processor, and jobs due by p_until on the channels that this one serves.
-- p_unreadable and p_held name the jobs that it has to leave alone.
CREATE OR REPLACE FUNCTION pgrelay._due_jobs(
    p_processor text, p_key uuid, p_until timestamptz, p_limit integer, p_unreadable text[], p_held bigint[]
) RETURNS TABLE (
    id bigint, version bigint, due_at timestamptz, missed text, jitter_ms integer, earlier jsonb,
    schedule text, timezone text, origin timestamptz, next_run_at timestamptz, count_from timestamptz
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    me pgrelay.processor := pgrelay._processor(p_processor, p_key);
BEGIN
    RETURN QUERY
    (SELECT j.* FROM pgrelay.channel c, LATERAL (
        SELECT q.id, q.version, q.due_at, q.missed, q.jitter_ms, q.earlier,
               q.schedule, q.timezone, q.origin, q.next_run_at, q.count_from
        FROM pgrelay.queue q
        WHERE q.state = 'live' AND q.channel = c.name AND q.due_at <= p_until
          AND CASE WHEN q.due_at <= statement_timestamp() AND EXISTS (SELECT FROM pgrelay.run r WHERE r.job_id = q.id OFFSET 0)
                   THEN pgrelay._verdict(q.id, q.overlap) <> 'wait' ELSE true END
          AND (p_held = '{}' OR q.id NOT IN (SELECT unnest(p_held)))
          AND (p_unreadable = '{}' OR concat_ws(' ', q.id, q.timezone, q.schedule) NOT IN (SELECT unnest(p_unreadable)))
        ORDER BY q.due_at LIMIT p_limit) j
     WHERE c.enabled AND pgrelay._serves(me, c)
     ORDER BY j.due_at LIMIT p_limit)
    UNION ALL
    (SELECT q.id, q.version, q.due_at, q.missed, q.jitter_ms, q.earlier,
            q.schedule, q.timezone, q.origin, q.next_run_at, q.count_from
     FROM pgrelay.queue q
     WHERE q.state = 'live' AND q.due_at IS NULL AND q.paused_at IS NULL AND q.name IS NOT NULL
       AND (p_held = '{}' OR q.id NOT IN (SELECT unnest(p_held)))
       AND (p_unreadable = '{}' OR concat_ws(' ', q.id, q.timezone, q.schedule) NOT IN (SELECT unnest(p_unreadable)))
     ORDER BY q.id LIMIT p_limit / 10);
END $$;

-- Apply steps. Each inserts its run, if it has one, and advances its job, or does neither.
-- Returns the jobs that advanced, by the line that their run joined.
--
-- To be punctual, a Processor calls a moment before p_at: the work is done early, and the call
-- returns, and so commits, only once that time has come.
--
-- The commit is not flushed: any work that follows from it flushes the log past it first.
CREATE OR REPLACE FUNCTION pgrelay._fire(p_processor text, p_key uuid, p_steps json, p_at timestamptz DEFAULT NULL)
RETURNS TABLE (channel text, track text, job_ids bigint[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    me pgrelay.processor := pgrelay._processor(p_processor, p_key);
    moment timestamptz := greatest(clock_timestamp(), CASE WHEN p_at < clock_timestamp() + interval '10 ms' THEN p_at END);
BEGIN
    RETURN QUERY
    WITH step AS MATERIALIZED (
        SELECT s.*, j.*, s.occurrence + j.jitter AS run_at, j.missed <> 'all' AND s.pinned IS NULL AS yields,
               CASE WHEN j.missed = 'skip' AND s.pinned IS NULL
                    THEN s.occurrence + j.jitter + interval '60 seconds' END AS stale_at
        FROM json_to_recordset(p_steps) s (
            id bigint, version bigint, occurrence timestamptz, pinned boolean, dropped json,
            next_run_at timestamptz, count_from timestamptz, earlier jsonb, upcoming timestamptz),
        LATERAL (
            SELECT q.name, q.channel, q.overlap, q.missed,
                   pgrelay._track(q.name, q.detached) AS track, q.jitter_ms * interval '1 ms' AS jitter
            FROM pgrelay.queue q
            WHERE q.id = s.id AND q.version = s.version
              AND (s.occurrence IS NULL OR (s.occurrence + q.jitter_ms * interval '1 ms' <= moment
                                            AND coalesce(q.expire_at > moment, true)))
            FOR NO KEY UPDATE SKIP LOCKED) j
    ), judged AS MATERIALIZED (
        SELECT *, CASE WHEN occurrence IS NULL THEN 'none'
                       WHEN NOT EXISTS (SELECT FROM pgrelay.run r WHERE r.job_id = step.id OFFSET 0) THEN 'run'
                       ELSE pgrelay._make_way(id, overlap, occurrence, run_at, stale_at, yields) END AS verdict
        FROM step
    ), advanced AS (
        UPDATE pgrelay.queue q SET
            version = q.version + 1, next_run_at = s.next_run_at, count_from = s.count_from,
            earlier = s.earlier, due_at = coalesce(s.upcoming + s.jitter, 'infinity'), unreadable = NULL,
            first_fired_at = CASE WHEN s.pinned THEN s.occurrence
                                  WHEN s.count_from IS NULL THEN coalesce(pgrelay._pending_first_run(q), q.first_fired_at)
                                  ELSE q.first_fired_at END,
            last_scheduled_at = CASE WHEN s.verdict IN ('run', 'replace') THEN greatest(s.occurrence, q.last_scheduled_at)
                                     ELSE q.last_scheduled_at END
        FROM judged s WHERE q.id = ANY (ARRAY[s.id]) AND s.verdict <> 'wait'
    ), inserted AS (
        INSERT INTO pgrelay.run (job_id, job, channel, track, run_at, scheduled_at, due_at, expire_at, yields)
        SELECT id, name, channel, track, run_at, occurrence, nullif(run_at, occurrence), stale_at, yields
        FROM judged WHERE verdict = 'run'
    )
    SELECT s.channel, CASE WHEN s.verdict = 'run' THEN s.track::text END, array_agg(s.id)
    FROM judged s
    WHERE CASE WHEN s.verdict = 'wait' THEN false WHEN s.dropped IS NULL THEN true
               ELSE pgrelay._log_missed(s.id, (s.dropped->>0)::bigint, (s.dropped->>1)::timestamptz,
                                        (s.dropped->>2)::timestamptz) IS NOT NULL END
    GROUP BY 1, 2;

    WHILE clock_timestamp() < moment LOOP
        IF clock_timestamp() < moment - interval '10 ms' THEN
            RAISE serialization_failure USING MESSAGE = 'The server''s clock stepped back.';
        ELSIF clock_timestamp() < moment - interval '1.3 ms' THEN  -- pg_sleep() counts whole milliseconds.
            PERFORM pg_sleep(0.001);
        END IF;
    END LOOP;
END $$;

-- The job is left for a Processor that can read it.
CREATE OR REPLACE FUNCTION pgrelay._report_unreadable(p_processor text, p_key uuid, p_id bigint, p_version bigint, p_error text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._processor(p_processor, p_key);
    WITH marked AS (
        UPDATE pgrelay.queue SET unreadable = p_error WHERE id = (
            SELECT id FROM pgrelay.queue WHERE id = p_id AND version = p_version AND unreadable IS NULL
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING id, name, channel
    )
    INSERT INTO pgrelay.log (queue_id, job, channel, outcome, processor, error)
    SELECT id, name, channel, 'error', p_processor, 'This Processor cannot read the schedule: ' || p_error FROM marked;
$$;
