-- The SQL-channel lane, which loops on the server. Each run has one transaction for its action and
-- its log row, so a crash loses both or neither.

-- Runs as the Processor's role, never as the owner. Any error ends the call, and the Processor
-- then logs it with _fail_action(). The report has the lateness, duration, id, job and attempt of each success.
CREATE OR REPLACE PROCEDURE pgrelay._run_actions(
    p_processor text, p_key uuid, p_token uuid, p_channel text, p_track pgrelay.track, p_limit integer,
    p_head double precision, p_flush_claim boolean, p_report boolean, INOUT claimed integer, INOUT finished integer,
    INOUT seconds double precision, INOUT head double precision, INOUT report json
) LANGUAGE plpgsql AS $$
DECLARE
    batch record := pgrelay._claim(p_processor, p_key, p_token, p_channel, 'action', p_track, p_limit, pg_backend_pid(), p_head);
    claimed_at timestamptz := clock_timestamp();
    action text := batch.action;
    -- A long batch of one plain write is parsed once, unless that would freeze a literal such as 'now'.
    prepared boolean := cardinality(batch.runs) > 8 AND action ~* '^(insert|update|delete|merge|with)[[:>:]][^;]*;?$'
                        AND action !~* '[[:<:]](now|today|tomorrow|yesterday)[[:>:]](?![(])';
    start_by timestamptz := batch.start_by;
    run pgrelay.claimed;
    started_at timestamptz;
    lines json[];
    ignored text;
BEGIN
    claimed := coalesce(cardinality(batch.runs), 0);
    finished := 0;
    seconds := 0;
    IF claimed = 0 THEN
        RETURN;
    ELSIF NOT p_flush_claim THEN
        ignored := set_config('synchronous_commit', 'off', true);
    END IF;
    COMMIT;
    IF p_report AND claimed > 1 THEN  -- An error would lose the report; see _successes().
        RAISE INFO SQLSTATE 'RL002' USING MESSAGE = ARRAY(SELECT r.id FROM unnest(batch.runs) r);
    END IF;

    started_at := clock_timestamp();
    IF prepared THEN
        EXECUTE 'PREPARE pgrelay_action (text) AS ' || action;
    END IF;
    FOREACH run IN ARRAY batch.runs LOOP
        ignored := set_config('pgrelay.scheduled_at', run.scheduled_at, true);
        IF prepared AND run.payload IS NOT NULL THEN
            -- That statement takes no parameters, and a literal would reach the server's log.
            ignored := set_config('pgrelay.payload', run.payload, true);
        END IF;
        EXECUTE concat(
            CASE WHEN NOT prepared THEN action
                 WHEN run.payload IS NULL THEN 'EXECUTE pgrelay_action (NULL); CLOSE ALL'
                 ELSE 'EXECUTE pgrelay_action (pg_catalog.current_setting(''pgrelay.payload'')); CLOSE ALL' END,
            -- A warning quotes the SQL that raised it, so this tells the Processor whose it is.
            E'\n; -- pgrelay attempt ', run.job_id, ' ', run.id, ' ', run.attempt) USING run.payload;
        IF NOT prepared THEN
            EXECUTE 'CLOSE ALL; DEALLOCATE ALL';
        END IF;

        -- Deferred checks run as the action left things. Then nothing of its session reaches the next
        -- run, as after the Processor's own `reset` statement.
        SET CONSTRAINTS ALL IMMEDIATE;
        IF current_user <> session_user THEN
            RESET ROLE;
        END IF;
        RESET ALL;
        UNLISTEN *;
        DISCARD TEMP;
        DISCARD SEQUENCES;
        ignored := pg_advisory_unlock_all();

        finished := finished + pgrelay._complete_action(p_token, run.id, run.place, started_at);
        IF p_report THEN
            lines[finished] := json_build_array(run.late_seconds + date_part('epoch', started_at - claimed_at),
                                                date_part('epoch', clock_timestamp() - started_at), run.id, run.job, run.attempt);
        END IF;
        IF finished < claimed AND clock_timestamp() < start_by THEN
            ignored := set_config('synchronous_commit', 'off', true);  -- The batch's last commit flushes this one.
        ELSIF clock_timestamp() > started_at + run.timeout_seconds * interval '1 second' THEN
            RAISE query_canceled USING MESSAGE = format('Timed out after %s s.', run.timeout_seconds);
        END IF;
        COMMIT;
        started_at := clock_timestamp();
        EXIT WHEN started_at >= start_by;
    END LOOP;
    DEALLOCATE ALL;
    report := to_json(lines);
    head := batch.head;
    seconds := date_part('epoch', clock_timestamp() - claimed_at);
    IF finished < claimed THEN
        PERFORM pgrelay._release(p_token, p_channel);
    END IF;
END $$;

-- A short cut through _close() for one plain success: the hottest path there is. Returns 1.
CREATE OR REPLACE FUNCTION pgrelay._complete_action(p_token uuid, p_id bigint, p_place tid, p_started_at timestamptz)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    owner bigint;
BEGIN
    WITH done AS (
        DELETE FROM pgrelay.run WHERE ctid = p_place AND (id = p_id AND token = p_token AND NOT prunes) IS TRUE
        RETURNING job_id, job, channel, scheduled_at, due_at, attempt, manual, processor
    )
    INSERT INTO pgrelay.log (queue_id, run_id, job, channel, scheduled_at, due_at, attempt, manual, processor, started_at, outcome)
    SELECT coalesce(job_id, p_id), p_id, job, channel, scheduled_at, coalesce(due_at, scheduled_at),
           attempt, manual, processor, p_started_at, 'ok'
    FROM done RETURNING queue_id INTO owner;
    IF owner = p_id THEN  -- An event.
        RETURN 1;
    ELSIF FOUND THEN
        RETURN pgrelay._count(owner, 'ok', p_started_at, false);
    END IF;
    -- It has history to prune, or VACUUM FULL has moved it.
    PERFORM FROM pgrelay.run WHERE id = p_id AND (token = p_token) IS TRUE FOR UPDATE;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('Run %s is not held by this claim.', p_id);
    END IF;
    PERFORM pgrelay._close(p_token, ARRAY[p_id], ARRAY[p_started_at], NULL, NULL);
    RETURN 1;
END $$;

-- For a batch that is past its start_by: hand back all but the run in progress, and describe that one.
-- No row while the batch may still start another.
CREATE OR REPLACE FUNCTION pgrelay._trim_actions(p_token uuid, p_channel text)
RETURNS TABLE (run_id bigint, timeout_seconds integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    current pgrelay.run := pgrelay._current(p_token, p_channel);
BEGIN
    IF current.claimed_at < clock_timestamp() - 1.5 * pgrelay._window() THEN
        PERFORM pgrelay._release(p_token, p_channel, p_except => current.id);
        RETURN QUERY SELECT current.id, pgrelay._timeout_of(current);
    END IF;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN;  -- The batch is handing its own runs back.
END $$;

-- The log rows of the runs before this one in its batch, among those of batches that ran beside it.
CREATE OR REPLACE FUNCTION pgrelay._logged_before(p_run pgrelay.run) RETURNS SETOF pgrelay.log LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrelay.log
    WHERE finished_at BETWEEN p_run.claimed_at AND p_run.claimed_at + pgrelay._window()
      AND started_at >= p_run.claimed_at AND processor = p_run.processor AND channel = p_run.channel
$$;

-- The report of a batch that was cut short, which still holds its other runs. p_ids is all that it claimed.
CREATE OR REPLACE FUNCTION pgrelay._successes(p_token uuid, p_channel text, p_ids bigint[])
RETURNS TABLE (late_seconds double precision, seconds double precision, run_id bigint, job text, attempt integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    current pgrelay.run := pgrelay._current(p_token, p_channel);
BEGIN
    RETURN QUERY
    SELECT date_part('epoch', l.started_at - l.due_at), date_part('epoch', l.finished_at - l.started_at),
           l.run_id, l.job, l.attempt
    FROM pgrelay._logged_before(current) l WHERE l.run_id = ANY (p_ids) ORDER BY l.finished_at;
END $$;

-- Log the failure of the run in progress, and hand back those behind it.
CREATE OR REPLACE FUNCTION pgrelay._fail_action(p_token uuid, p_channel text, p_detail jsonb)
RETURNS TABLE (late_seconds double precision, seconds double precision, run_id bigint, job text, attempt integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    current pgrelay.run := pgrelay._current(p_token, p_channel);
    -- Its start was rolled back with it. It began when the run before it ended.
    started_at timestamptz := coalesce((
        SELECT max(finished_at) FROM pgrelay._logged_before(current)), current.claimed_at);
BEGIN
    IF current.id IS NOT NULL THEN
        PERFORM pgrelay._close(p_token, ARRAY[current.id], ARRAY[started_at], NULL, ARRAY[p_detail]);
        PERFORM pgrelay._release(p_token, p_channel);
        RETURN QUERY SELECT date_part('epoch', started_at - coalesce(current.due_at, current.scheduled_at)),
                            date_part('epoch', clock_timestamp() - started_at), current.id, current.job, current.attempt;
    END IF;
END $$;

-- Add warnings to the log rows of attempts that this Processor ran. An amendment with an `error`
-- turns a success into a failure for good, and is returned. It gives up on a lock, because the run that
-- holds it may be one that its caller has to interrupt.
CREATE OR REPLACE FUNCTION pgrelay._amend_actions(p_id text, p_key uuid, p_amendments jsonb)
RETURNS TABLE (failed_run bigint, failed_job text, detail jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    entry pgrelay.log;
BEGIN
    PERFORM pgrelay._processor(p_id, p_key);
    -- In the order of their jobs, as in _close().
    FOR detail IN SELECT a FROM jsonb_array_elements(p_amendments) a ORDER BY (a->>'queue_id')::bigint LOOP
        UPDATE pgrelay.log SET result = coalesce(result, '{}') || jsonb_build_object('warnings', detail->'warnings')
        WHERE id = (SELECT id FROM pgrelay.log
                    WHERE queue_id = (detail->>'queue_id')::bigint AND run_id = (detail->>'run_id')::bigint
                    ORDER BY queue_id DESC, id DESC LIMIT 1)
          AND attempt = (detail->>'attempt')::integer AND processor = p_id
        RETURNING * INTO entry;
        CONTINUE WHEN entry.outcome IS DISTINCT FROM 'ok' OR NOT detail ? 'error';

        UPDATE pgrelay.log SET outcome = 'error', error = detail->>'error', sqlstate = detail->>'sqlstate',
                               result = result || '{"committed": true}'
        WHERE id = entry.id RETURNING * INTO entry;
        UPDATE pgrelay.tally SET success_count = success_count - 1 WHERE job_id = entry.queue_id;
        UPDATE pgrelay.tally SET last_outcome = 'error', failing = true
        WHERE job_id = entry.queue_id AND last_run_at = entry.started_at;
        PERFORM pgrelay._raise_failure(entry.queue_id, entry.channel, entry.run_id, entry.scheduled_at, entry.attempt, detail);
        failed_run := entry.run_id;
        failed_job := entry.job;
        RETURN NEXT;
    END LOOP;
EXCEPTION WHEN SQLSTATE 'RL001' THEN
    RETURN;  -- It has been given up for dead, and would ask again for ever.
END $$;
