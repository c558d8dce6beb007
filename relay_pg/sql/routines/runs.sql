-- How a run ends, or goes back in line. None of this waits for the job's row.

CREATE OR REPLACE FUNCTION pgrelay._track(p_name text, p_detached boolean) RETURNS pgrelay.track
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_detached THEN 'detached'::pgrelay.track
                WHEN p_name IS NULL THEN 'single'::pgrelay.track
                ELSE 'job'::pgrelay.track END
$$;

-- Why a run may no longer start, or NULL if it may. An event has no job.
CREATE OR REPLACE FUNCTION pgrelay._objection(p_run pgrelay.run, p_job pgrelay.queue, p_now timestamptz)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_job.state = 'cancelled' THEN 'unscheduled'
                WHEN p_job.state = 'expired' OR p_job.expire_at <= p_now THEN 'job expired'
                WHEN p_job.paused_at IS NOT NULL AND NOT (p_run.manual AND p_run.failures = 0) THEN 'paused'
                WHEN p_run.expire_at <= p_now THEN CASE WHEN p_run.job IS NULL THEN 'expired' ELSE 'late' END
                -- Its job's payload is now meant for another channel or lane.
                WHEN p_job.channel <> p_run.channel OR p_job.detached <> (p_run.track = 'detached') THEN 'moved'
           END
$$;

CREATE OR REPLACE FUNCTION pgrelay._job_of(p_run pgrelay.run) RETURNS pgrelay.queue LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrelay.queue WHERE id = p_run.job_id
$$;

-- Seconds, or NULL for no limit.
CREATE OR REPLACE FUNCTION pgrelay._time_limit(p_jobs integer, p_track pgrelay.track, p_channels integer)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(p_jobs, CASE WHEN p_track <> 'detached' THEN nullif(p_channels, 0) END)
$$;

CREATE OR REPLACE FUNCTION pgrelay._timeout_of(p_run pgrelay.run) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT pgrelay._time_limit((pgrelay._job_of(p_run)).timeout_seconds, p_run.track,
                               (SELECT timeout_seconds FROM pgrelay.channel WHERE name = p_run.channel))
$$;

-- Detached runs and run_sql() are never started twice.
CREATE OR REPLACE FUNCTION pgrelay._repeatable(p_run pgrelay.run, p_job pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT p_run.job_id IS NULL OR (p_run.job IS NOT NULL AND p_run.track <> 'detached' AND NOT p_job.detached)
$$;

-- Count a job's finished run, and after a success apply keep_last. Returns 1.
CREATE OR REPLACE FUNCTION pgrelay._count(p_job_id bigint, p_outcome text, p_started_at timestamptz, p_prunes boolean)
RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrelay.tally SET
        run_count = run_count + 1, success_count = success_count + (p_outcome = 'ok')::int,
        first_run_at = coalesce(first_run_at, p_started_at), last_run_at = p_started_at,
        last_outcome = p_outcome, failing = p_outcome IN ('error', 'lost')
    WHERE job_id = p_job_id;
    IF p_prunes AND p_outcome = 'ok' THEN
        PERFORM pgrelay._prune(p_job_id);
    END IF;
    RETURN 1;
END $$;

-- Send a job's on_failure event. An event has no on_failure, so a failure event's own failure raises none.
CREATE OR REPLACE FUNCTION pgrelay._raise_failure(
    p_job_id bigint, p_channel text, p_run_id bigint, p_scheduled_at timestamptz, p_attempt integer, p_detail jsonb
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrelay._enqueue(NULL, c.name, 'event', jsonb_build_object(
        'job', q.name, 'job_id', q.id, 'channel', p_channel, 'run_id', p_run_id,
        'scheduled_at', p_scheduled_at, 'attempt', p_attempt, 'outcome', p_detail->'outcome',
        'error', p_detail->'error', 'sqlstate', p_detail->'sqlstate')::text, NULL, NULL)
    FROM pgrelay.queue q JOIN pgrelay.channel c ON c.name = q.on_failure
    WHERE q.id = p_job_id;
END $$;

-- What follows an attempt that has been logged and removed: another attempt, or the run's end.
CREATE OR REPLACE FUNCTION pgrelay._follow_up(p_run pgrelay.run, p_started_at timestamptz, p_detail jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    outcome text := coalesce(p_detail->>'outcome', 'ok');
    job pgrelay.queue;
    next pgrelay.run;
BEGIN
    IF (outcome = 'error' AND NOT p_detail ? 'permanent') OR p_detail ? 'again' THEN
        job := pgrelay._job_of(p_run);
        next := pgrelay._next_attempt(p_run);
        IF outcome = 'error' THEN
            next.failures := p_run.failures + 1;
            next.run_at := clock_timestamp() + make_interval(secs => least(2 ^ p_run.failures, 3600));
        END IF;
        IF pgrelay._repeatable(p_run, job)
           AND coalesce(pgrelay._objection(next, job, clock_timestamp()), 'moved') = 'moved'
           AND (outcome <> 'error' OR next.failures <= coalesce(
                job.max_retries, (SELECT max_retries FROM pgrelay.channel WHERE name = p_run.channel)))
        THEN
            INSERT INTO pgrelay.run SELECT next.*;
            PERFORM pgrelay._wake();
            RETURN;
        END IF;
    END IF;

    IF p_run.job IS NULL THEN
        UPDATE pgrelay.queue
        SET state = CASE WHEN outcome IN ('cancelled', 'expired') THEN outcome ELSE 'done' END,
            finished_at = clock_timestamp()
        WHERE id = p_run.job_id;
    ELSIF p_started_at IS NOT NULL THEN
        PERFORM pgrelay._count(p_run.job_id, outcome, p_started_at, p_run.prunes);
        IF outcome IN ('error', 'lost') THEN
            PERFORM pgrelay._raise_failure(p_run.job_id, p_run.channel, p_run.id, p_run.scheduled_at, p_run.attempt, p_detail);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._next_attempt(p_run pgrelay.run) RETURNS pgrelay.run
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    p_run.attempt := p_run.attempt + 1;
    p_run.token := NULL;
    p_run.processor := NULL;
    p_run.progress := NULL;
    p_run.yields := false;
    IF p_run.job IS NOT NULL THEN
        p_run.expire_at := NULL;  -- missed = 'skip' is about the first start only.
    END IF;
    RETURN p_run;
END $$;

-- Turn attempts into log rows, if the token is still theirs. A detail holds outcome (default ok),
-- error, sqlstate, result, artifact, `permanent` if no retry can help, and `again` if
-- the Processor broke the attempt off.
CREATE OR REPLACE FUNCTION pgrelay._close(
    p_token uuid, p_ids bigint[], p_started timestamptz[], p_finished timestamptz[], p_details jsonb[]
) RETURNS integer LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    closed record;
    total integer := 0;
BEGIN
    FOR closed IN
        WITH ended AS (
            DELETE FROM pgrelay.run r
            USING unnest(p_ids, p_started, p_finished, p_details) u (id, started_at, finished_at, detail)
            WHERE r.id = ANY (ARRAY[u.id]) AND r.token IS NOT DISTINCT FROM p_token
            RETURNING r AS run, u.started_at, u.finished_at, u.detail, coalesce(u.detail->>'outcome', 'ok') AS outcome
        ), logged AS (
            INSERT INTO pgrelay.log (
                queue_id, run_id, job, channel, scheduled_at, due_at, attempt, manual, processor,
                started_at, finished_at, outcome, error, sqlstate, result, artifact, payload)
            SELECT coalesce((run).job_id, (run).id), (run).id, (run).job, (run).channel, (run).scheduled_at,
                   coalesce((run).due_at, (run).scheduled_at), (run).attempt, (run).manual, (run).processor,
                   started_at, coalesce(finished_at, clock_timestamp()), outcome,
                   detail->>'error', detail->>'sqlstate', detail->'result', coalesce(detail ? 'artifact', false),
                   CASE WHEN outcome <> 'ok' AND (run).job IS NULL
                        THEN coalesce((run).payload, (pgrelay._job_of(run)).payload) END
            FROM ended
        ), made AS (
            INSERT INTO pgrelay.artifact_tally AS a
            SELECT (run).channel, count(*) FROM ended WHERE detail ? 'artifact' GROUP BY 1
            ON CONFLICT (channel) DO UPDATE SET made = a.made + excluded.made
        )
        -- In the order of their jobs, so that two batches cannot deadlock on the tallies.
        SELECT run, started_at, detail, outcome = 'ok' AND (run).job IS NOT NULL AS only_counts FROM ended
        WHERE (run).job_id IS NOT NULL OR outcome <> 'ok' ORDER BY (run).job_id
    LOOP
        IF closed.only_counts THEN
            total := total + pgrelay._count((closed.run).job_id, 'ok', closed.started_at, (closed.run).prunes);
        ELSE
            PERFORM pgrelay._follow_up(closed.run, closed.started_at, closed.detail);
            total := total + 1;
        END IF;
    END LOOP;
    RETURN total;
END $$;

-- End runs that are locked and unclaimed, and return the last log row's id.
CREATE OR REPLACE FUNCTION pgrelay._withdraw(p_ids bigint[], p_outcome text, p_reason text, p_result jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    detail jsonb := jsonb_strip_nulls(jsonb_build_object('outcome', p_outcome, 'error', p_reason, 'result', p_result));
BEGIN
    IF pgrelay._close(NULL, p_ids, NULL, NULL, array_fill(detail, ARRAY[cardinality(p_ids)])) > 0 THEN
        RETURN currval('pgrelay.log_id_seq');
    END IF;
    RETURN NULL;
END $$;

-- Lock a run if it is waiting and nobody else has it. A run that was claimed a moment ago must not
-- stay locked, or its completion would wait for the caller's transaction: the error lets it go.
CREATE OR REPLACE FUNCTION pgrelay._hold(p_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrelay.run WHERE id = p_id AND (token IS NULL) IS TRUE FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RAISE lock_not_available;
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available OR serialization_failure THEN
    RETURN false;
END $$;

-- Act on the objection, if any, to a run that is locked and unclaimed.
CREATE OR REPLACE FUNCTION pgrelay._tidy(p_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiting pgrelay.run := (SELECT r FROM pgrelay.run r WHERE id = p_id);
    owner pgrelay.queue := pgrelay._job_of(waiting);
    objection text := pgrelay._objection(waiting, owner, clock_timestamp());
BEGIN
    IF objection = 'moved' THEN
        UPDATE pgrelay.run SET channel = owner.channel, track = pgrelay._track(owner.name, owner.detached)
        WHERE id = p_id;
        PERFORM pgrelay._wake();
    ELSIF objection = 'expired' THEN
        PERFORM pgrelay._withdraw(ARRAY[p_id], 'expired', NULL);
    ELSIF objection = 'late' THEN
        PERFORM pgrelay._withdraw(ARRAY[p_id], 'missed', 'It could not start within 60 seconds.',
                                  pgrelay._missed_range(1, waiting.scheduled_at, waiting.scheduled_at));
    ELSIF objection IS NOT NULL THEN
        PERFORM pgrelay._withdraw(ARRAY[p_id], 'cancelled', format('Withdrawn before it started: %s.', objection));
    END IF;
END $$;

-- After a change to a job. A run that this cannot see or lock is tidied when a worker reaches it.
CREATE OR REPLACE FUNCTION pgrelay._tidy_runs_of(p_job_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    run_id bigint;
BEGIN
    FOR run_id IN SELECT id FROM pgrelay.run WHERE job_id = p_job_id AND (token IS NULL) IS TRUE ORDER BY id + 0 LOOP
        IF pgrelay._hold(run_id) THEN
            PERFORM pgrelay._tidy(run_id);
        END IF;
    END LOOP;
END $$;

-- A run whose worker vanished, once its backend has stopped.
CREATE OR REPLACE FUNCTION pgrelay._crashed(p_run pgrelay.run) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    repeatable boolean := pgrelay._repeatable(p_run, pgrelay._job_of(p_run));
    next pgrelay.run := pgrelay._next_attempt(p_run);
BEGIN
    IF repeatable AND p_run.crashes < 3 THEN
        next.crashes := p_run.crashes + 1;
        next.track := CASE next.crashes WHEN 1 THEN 'single' ELSE 'quarantine' END;
        DELETE FROM pgrelay.run WHERE id = p_run.id AND token IS NOT DISTINCT FROM p_run.token;
        IF FOUND THEN
            INSERT INTO pgrelay.run SELECT next.*;
            PERFORM pgrelay._wake();
        END IF;
    ELSE
        PERFORM pgrelay._close(p_run.token, ARRAY[p_run.id], ARRAY[p_run.claimed_at], NULL, ARRAY[jsonb_build_object(
            'outcome', 'lost', 'error', CASE WHEN repeatable
                THEN 'Its Processor or its connection died three times while it was claimed alone, so it is not tried again.'
                ELSE 'Its Processor or its connection died while it ran. It may or may not have taken effect, so it is not repeated.'
            END)]);
    END IF;
END $$;

-- 'cancelled' if it had not started, 'stopping' if it is running, 'skipped' if there is no such run.
CREATE OR REPLACE FUNCTION pgrelay.stop_run(p_id bigint)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(true);
BEGIN
    IF NOT EXISTS (SELECT FROM pgrelay.run WHERE id = p_id AND pgrelay._within(channel, scope)) THEN
        RETURN 'skipped';
    ELSIF (pgrelay.cancel(p_id)).outcome = 'cancelled' THEN
        RETURN 'cancelled';
    END IF;
    INSERT INTO pgrelay.stop_request VALUES (p_id);
    PERFORM pgrelay._wake();
    RETURN 'stopping';
END $$;
