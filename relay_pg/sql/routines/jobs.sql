-- What users do to a job. Each function locks the job's row, as firing does, so they take turns.

-- A live job within the caller's scope, locked.
CREATE OR REPLACE FUNCTION pgrelay._lock_job(p_name text) RETURNS pgrelay.queue LANGUAGE plpgsql AS $$
DECLARE
    scope text[] := pgrelay._scope(true);
    job pgrelay.queue;
BEGIN
    SELECT * INTO job FROM pgrelay.queue
    WHERE name_key = pgrelay._key(p_name) COLLATE "C" AND state = 'live' AND pgrelay._within(channel, scope)
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._no_such_job(p_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE undefined_object USING MESSAGE = format(
        'name: there is no job %s. See the jobs with pgrelay.list_scheduled_jobs() or `relay-pg jobs`.',
        pgrelay._shown(p_name));
END $$;

-- The job's `earlier` once its present clock stops. SQL cannot tell which occurrences that clock
-- still owes, so it is kept for a Processor to run them or, if a pause let them lapse, count them.
CREATE OR REPLACE FUNCTION pgrelay._stop_clock(p_job pgrelay.queue, p_now timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(clock || jsonb_build_object('lapsed', p_job.paused_at IS NOT NULL OR clock @> '{"lapsed": true}'))
    FROM (
        SELECT jsonb_array_elements(p_job.earlier)
        UNION ALL
        SELECT jsonb_build_object(
            'schedule', p_job.schedule, 'timezone', p_job.timezone, 'origin', p_job.origin,
            'next_run_at', p_job.next_run_at, 'count_from', p_job.count_from,
            'until', coalesce(p_job.paused_at, p_now))
        WHERE coalesce(p_job.next_run_at, p_job.count_from) <= coalesce(p_job.paused_at, p_now)
    ) clocks (clock)
$$;

-- The options of schedule_job() that only make sense together.
CREATE OR REPLACE FUNCTION pgrelay._check_options(p_job pgrelay.queue) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF p_job.channel = 'pg_relay_adhoc' THEN
        IF pgrelay._trimmed(p_job.payload) IS NULL THEN
            PERFORM pgrelay._refuse('payload: there is nothing to run. Pass the SQL, or name a channel.');
        END IF;
    ELSIF p_job.run_as IS NOT NULL OR p_job.detached THEN
        PERFORM pgrelay._refuse('%s: only ad-hoc jobs take this. Leave it out for channel %s.',
            CASE WHEN p_job.detached THEN 'detached' ELSE 'run_as' END, pgrelay._shown(p_job.channel));
    END IF;
    IF p_job.detached AND p_job.overlap <> 'skip' THEN
        PERFORM pgrelay._refuse('overlap: a detached job always skips overlaps. Leave overlap out, or run it inline.');
    ELSIF p_job.detached AND p_job.max_retries > 0 THEN
        PERFORM pgrelay._refuse('max_retries: a detached job never retries. Leave max_retries out, or run it inline.');
    ELSIF p_job.detached AND p_job.missed = 'all' THEN
        PERFORM pgrelay._refuse('missed: a detached job skips overlaps, so it cannot run "all". '
                                'Leave missed out, or run it inline.');
    ELSIF p_job.missed = 'all' AND p_job.overlap <> 'wait' THEN
        PERFORM pgrelay._refuse('missed: "all" runs occurrences in order, so it needs overlap "wait", not "%s". '
                                'Change one of them.', p_job.overlap);
    END IF;
END $$;

-- Keep unregister() away from a job's channel until this transaction ends.
CREATE OR REPLACE FUNCTION pgrelay._keep_channel(p_field text, p_channel text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrelay.channel WHERE name = p_channel FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM pgrelay._channel(p_channel, NULL, p_field);
    END IF;
END $$;

-- Replace a locked job's definition, keeping its identity and whatever is already due.
CREATE OR REPLACE FUNCTION pgrelay._alter_job(old pgrelay.queue, new pgrelay.queue) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- A deploy script passes the same first run every time. It fires once.
    new.next_run_at := nullif(new.next_run_at, old.first_fired_at);
    IF old.paused_at IS NULL
       AND (old.timezone, old.origin, coalesce(old.every_seconds::text, old.schedule))
           IS NOT DISTINCT FROM (new.timezone, new.origin, coalesce(new.every_seconds::text, new.schedule))
       AND new.next_run_at IS NOT DISTINCT FROM pgrelay._pending_first_run(old)
    THEN  -- The same clock: let it run on.
        new.next_run_at := old.next_run_at;
        new.count_from := old.count_from;
        new.earlier := old.earlier;
        new.unreadable := old.unreadable;
        new.due_at := CASE WHEN new.jitter_ms = old.jitter_ms THEN old.due_at END;
    ELSE
        IF new.next_run_at = pgrelay._pending_first_run(old) THEN  -- The new clock has it.
            old.count_from := greatest(old.count_from, old.next_run_at);
            old.next_run_at := NULL;
        END IF;
        new.earlier := pgrelay._stop_clock(old, new.count_from);
        new.count_from := greatest(new.count_from, pgrelay._fired_through(old));
    END IF;
    UPDATE pgrelay.queue SET
        version = version + 1, paused_at = NULL, name = new.name, channel = new.channel,
        payload = new.payload, schedule = new.schedule, timezone = new.timezone, origin = new.origin,
        every_seconds = new.every_seconds, next_run_at = new.next_run_at, count_from = new.count_from,
        due_at = new.due_at, earlier = new.earlier, unreadable = new.unreadable, expire_at = new.expire_at,
        run_as = new.run_as, timeout_seconds = new.timeout_seconds, detached = new.detached,
        overlap = new.overlap, missed = new.missed, max_retries = new.max_retries,
        keep_last = new.keep_last, jitter_seconds = new.jitter_seconds, jitter_ms = new.jitter_ms,
        on_failure = new.on_failure, metadata = new.metadata, schema_version = new.schema_version,
        source = new.source
    WHERE id = old.id;
    IF (old.channel, old.detached) <> (new.channel, new.detached) THEN
        PERFORM pgrelay._tidy_runs_of(old.id);
    END IF;
END $$;

-- The p_first_run_at that has not fired yet, if any.
CREATE OR REPLACE FUNCTION pgrelay._pending_first_run(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_job.count_from IS NOT NULL THEN p_job.next_run_at END
$$;

-- A new clock never counts from before this, so nothing fires twice if the server's clock steps back.
CREATE OR REPLACE FUNCTION pgrelay._fired_through(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(p_job.last_scheduled_at, p_job.count_from)
$$;

CREATE OR REPLACE FUNCTION pgrelay.schedule_job(
    p_name text, p_schedule text, p_payload text DEFAULT NULL, p_channel text DEFAULT 'pg_relay_adhoc',
    p_first_run_at timestamptz DEFAULT NULL, p_expire_at timestamptz DEFAULT NULL,
    p_run_as text DEFAULT NULL, p_timeout_seconds integer DEFAULT NULL, p_detached boolean DEFAULT false,
    p_timezone text DEFAULT NULL, p_overlap text DEFAULT NULL, p_missed text DEFAULT NULL,
    p_max_retries integer DEFAULT NULL, p_keep_last integer DEFAULT NULL,
    p_jitter_seconds integer DEFAULT NULL, p_on_failure text DEFAULT NULL,
    p_metadata jsonb DEFAULT NULL, p_schema_version integer DEFAULT NULL, p_source text DEFAULT NULL,
    p_keep_pause boolean DEFAULT false
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(true);
    spec record;
    old pgrelay.queue;
    new pgrelay.queue;
BEGIN
    new.name := pgrelay._name('name', p_name);
    new.name_key := pgrelay._key(p_name);
    spec := pgrelay._check_spec(coalesce(p_schedule, ''), p_timezone);
    new.schedule := pgrelay._trimmed(p_schedule);
    new.timezone := spec.timezone;
    new.every_seconds := spec.every_seconds;
    new.channel := pgrelay._require_enabled(pgrelay._channel(coalesce(p_channel, 'pg_relay_adhoc'), scope));
    new.payload := pgrelay._bounded('payload', p_payload);
    new.next_run_at := pgrelay._instant('first_run_at', p_first_run_at);
    new.expire_at := pgrelay._instant('expire_at', p_expire_at);
    new.run_as := p_run_as;
    new.timeout_seconds := pgrelay._timeout(p_timeout_seconds);
    new.detached := coalesce(p_detached, false);
    new.overlap := coalesce(pgrelay._choice('overlap', p_overlap, '{wait,skip,parallel}'),
                            CASE WHEN new.detached THEN 'skip' ELSE 'wait' END);
    new.missed := coalesce(pgrelay._choice('missed', p_missed, '{once,skip,all}'), 'once');
    new.max_retries := pgrelay._retries(p_max_retries);
    new.keep_last := pgrelay._number('keep_last', p_keep_last, 1, 365);
    new.jitter_seconds := pgrelay._number('jitter_seconds', p_jitter_seconds, 0, 86400);
    new.jitter_ms := CASE WHEN p_jitter_seconds > 0
        THEN ('x' || left(md5(new.name_key), 12))::bit(48)::bigint % (p_jitter_seconds * 1000) ELSE 0 END;
    new.metadata := coalesce(pgrelay._bounded('metadata', p_metadata::text)::jsonb, '{}');
    new.schema_version := p_schema_version;
    new.source := pgrelay._bounded('source', p_source);
    IF p_on_failure IS NOT NULL THEN
        new.on_failure := (pgrelay._event_channel('on_failure', p_on_failure)).name;
        PERFORM pgrelay._keep_channel('on_failure', new.on_failure);
    END IF;
    PERFORM pgrelay._check_options(new);
    new.run_as := pgrelay._run_as(p_run_as);

    PERFORM pgrelay._keep_channel('channel', new.channel);

    LOOP  -- Twice at most, when another transaction has just taken the name.
        SELECT * INTO old FROM pgrelay.queue WHERE name_key = new.name_key AND state = 'live' FOR NO KEY UPDATE;
        new.count_from := clock_timestamp();
        IF spec.every_seconds IS NOT NULL THEN
            new.origin := coalesce(spec.origin, p_first_run_at,
                                   CASE WHEN old.every_seconds = spec.every_seconds THEN old.origin END,
                                   new.count_from);
        END IF;
        IF old.id IS NOT NULL THEN
            IF NOT pgrelay._within(old.channel, scope) THEN
                PERFORM pgrelay._deny('replace job ' || pgrelay._shown(new.name), 'Choose another name.');
            END IF;
            new.id := old.id;
            PERFORM pgrelay._alter_job(old, new);
            IF p_keep_pause AND old.paused_at IS NOT NULL THEN
                PERFORM pgrelay.pause_job(p_name);
            END IF;
            EXIT;
        END IF;
        new.id := nextval('pgrelay.id_seq');
        new.version := 1;
        new.state := 'live';
        new.created_at := new.count_from;
        WITH added AS (INSERT INTO pgrelay.queue SELECT new.* ON CONFLICT (name_key) WHERE state = 'live' DO NOTHING RETURNING id)
        INSERT INTO pgrelay.tally (job_id) SELECT id FROM added;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM pgrelay._wake();
    RETURN new.id;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.pause_job(p_name text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    job pgrelay.queue := pgrelay._lock_job(p_name);
BEGIN
    UPDATE pgrelay.queue SET paused_at = clock_timestamp(), due_at = NULL, version = version + 1
    WHERE id = job.id AND job.paused_at IS NULL;
    PERFORM pgrelay._tidy_runs_of(job.id);
END $$;

CREATE OR REPLACE FUNCTION pgrelay.resume_job(p_name text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    job pgrelay.queue := pgrelay._lock_job(p_name);
    moment timestamptz := clock_timestamp();
BEGIN
    UPDATE pgrelay.queue SET
        paused_at = NULL, version = version + 1, earlier = pgrelay._stop_clock(job, moment),
        count_from = greatest(moment, pgrelay._fired_through(job)),
        -- A start that was put off, and is still ahead, stays put off.
        next_run_at = CASE WHEN pgrelay._pending_first_run(job) > moment THEN next_run_at END
    WHERE id = job.id AND job.paused_at IS NOT NULL;
    PERFORM pgrelay._wake();
END $$;

-- The job's lock makes its runs commit in the order of their ids, which is the order they start in.
CREATE OR REPLACE FUNCTION pgrelay.run_job_now(p_name text, p_scheduled_at timestamptz DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    job pgrelay.queue := pgrelay._lock_job(p_name);
    moment timestamptz := clock_timestamp();
    run_id bigint;
BEGIN
    PERFORM pgrelay._require_enabled(pgrelay._channel(job.channel, NULL));
    INSERT INTO pgrelay.run (job_id, job, channel, track, run_at, due_at, scheduled_at, manual)
    VALUES (job.id, job.name, job.channel, pgrelay._track(job.name, job.detached), moment, moment,
            coalesce(pgrelay._instant('scheduled_at', p_scheduled_at), moment), true)
    RETURNING id INTO run_id;
    PERFORM pgrelay._wake(pgrelay._track(job.name, job.detached), job.channel);
    RETURN run_id;
END $$;

-- End a locked job as cancelled or expired, and return its log row's id.
CREATE OR REPLACE FUNCTION pgrelay._end_job(p_id bigint, p_outcome text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    log_id bigint;
BEGIN
    UPDATE pgrelay.queue SET state = p_outcome, finished_at = clock_timestamp(), due_at = NULL, version = version + 1
    WHERE id = p_id;
    PERFORM pgrelay._tidy_runs_of(p_id);
    INSERT INTO pgrelay.log (queue_id, job, channel, outcome, scheduled_at)
    SELECT id, name, channel, p_outcome,
           -- The first occurrence that came due and was never fired, if there is one.
           CASE WHEN next_run_at <= least(finished_at, paused_at, expire_at - interval '1 microsecond') THEN next_run_at END
    FROM pgrelay.queue WHERE id = p_id
    RETURNING id INTO log_id;
    RETURN log_id;
END $$;

-- Withdraw a job, or a run that has not started. The short lock timeout outlasts a Processor
-- that is firing the job, and gives up on a user's open transaction.
CREATE OR REPLACE FUNCTION pgrelay.cancel(p_id bigint, OUT channel text, OUT outcome text, OUT log_id bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    scope text[] := pgrelay._scope(true);
BEGIN
    BEGIN
        SELECT q.channel INTO channel FROM pgrelay.queue q
        WHERE q.id = p_id AND (q.state = 'live' AND q.name IS NOT NULL) IS TRUE AND pgrelay._within(q.channel, scope)
        FOR NO KEY UPDATE;
        IF FOUND THEN
            log_id := pgrelay._end_job(p_id, 'cancelled');
        ELSE
            SELECT r.channel INTO channel FROM pgrelay.run r WHERE r.id = p_id AND pgrelay._within(r.channel, scope);
            IF FOUND AND pgrelay._hold(p_id) THEN
                log_id := pgrelay._withdraw(ARRAY[p_id], 'cancelled', NULL);
            END IF;
        END IF;
    EXCEPTION WHEN lock_not_available OR serialization_failure OR deadlock_detected THEN
        log_id := NULL;
    END;
    outcome := CASE WHEN log_id IS NULL THEN 'skipped' ELSE 'cancelled' END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.unschedule_job(p_name text, OUT channel text, OUT outcome text, OUT log_id bigint)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    SELECT * FROM pgrelay.cancel((
        SELECT id FROM pgrelay.queue WHERE name_key = pgrelay._key(p_name) COLLATE "C" AND state = 'live'))
$$;
