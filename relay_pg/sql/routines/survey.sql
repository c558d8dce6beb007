-- What a Processor asks of the database when it has nothing more pressing to do.

-- End what has expired, and act on requests to stop runs that are no longer running.
-- True if there may be more to do at once.
CREATE OR REPLACE FUNCTION pgrelay._sweep(p_now timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    more boolean;
BEGIN
    PERFORM pgrelay._end_job(id, 'expired') FROM (
        SELECT id FROM pgrelay.queue WHERE state = 'live' AND expire_at <= p_now
        LIMIT 200 FOR NO KEY UPDATE SKIP LOCKED) jobs;
    more := FOUND;
    PERFORM pgrelay._tidy(id) FROM (
        SELECT id FROM pgrelay.run WHERE token IS NULL AND expire_at <= p_now
        LIMIT 200 FOR UPDATE SKIP LOCKED) runs;
    more := more OR FOUND;
    PERFORM pgrelay._withdraw(ARRAY[run_id], 'cancelled', NULL)
    FROM (SELECT DISTINCT run_id FROM pgrelay.stop_request) s WHERE pgrelay._hold(run_id);
    DELETE FROM pgrelay.stop_request WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrelay.stop_request s
        WHERE NOT EXISTS (SELECT FROM pgrelay.run WHERE id = s.run_id OFFSET 0) FOR UPDATE SKIP LOCKED));
    RETURN more;
END $$;

-- The heartbeat, and all that a Processor needs to know to decide what to do next.
--
-- While no run is in progress or ready, only a commit or the passing of time can change the answer.
-- `rest` is then how many seconds may pass, and `snapshot` is what pg_current_snapshot() says until
-- somebody commits.
CREATE OR REPLACE FUNCTION pgrelay._survey(p_id text, p_key uuid, p_state text, p_horizon interval)
RETURNS json LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    me pgrelay.processor := pgrelay._processor(p_id, p_key);
    moment timestamptz := clock_timestamp();
    seen record;
    calm_until timestamptz;
    silence interval := '2.5 seconds';
    beat_after interval := '0.5 seconds';
    beat xid8;
    more boolean := false;
    lost json;
BEGIN
    WITH RECURSIVE head AS (  -- The head of each line, in one index probe apiece.
        (SELECT channel, track, run_at FROM pgrelay.run WHERE token IS NULL ORDER BY 1, 2, 3 LIMIT 1)
        UNION ALL
        SELECT next.* FROM head, LATERAL (
            SELECT r.channel, r.track, r.run_at FROM pgrelay.run r
            WHERE r.token IS NULL AND (r.channel, r.track) > (head.channel, head.track)
            ORDER BY 1, 2, 3 LIMIT 1) next
    ), served AS MATERIALIZED (
        SELECT c.name, c.lane, c.concurrency_mode FROM pgrelay.channel c WHERE c.enabled AND pgrelay._serves(me, c)
    )
    SELECT
        json_agg(json_build_array(c.name, h.track, h.run_at <= moment, (
            SELECT date_part('epoch', min(r.run_at)) FROM pgrelay.run r
            WHERE r.token IS NULL AND r.channel = h.channel AND r.track = h.track AND r.run_at > moment))) AS lines,
        min(h.run_at) AS runs_at,
        (SELECT json_object_agg(name, json_build_array(lane, concurrency_mode = 'channel')) FROM served) AS channels,
        CASE WHEN EXISTS (SELECT FROM pgrelay.queue
                          WHERE state = 'live' AND due_at IS NULL AND paused_at IS NULL AND name IS NOT NULL) THEN moment
             ELSE (SELECT min((SELECT min(q.due_at) FROM pgrelay.queue q WHERE q.state = 'live' AND q.channel = s.name))
                   FROM served s) - p_horizon END AS jobs_at,
        least((SELECT min(expire_at) FROM pgrelay.queue WHERE state = 'live'),
              (SELECT min(expire_at) FROM pgrelay.run WHERE token IS NULL)) AS expiry_at,
        EXISTS (SELECT FROM pgrelay.run WHERE token IS NOT NULL) AS running,
        ARRAY(SELECT run_id FROM pgrelay.stop_request) AS stops,
        (SELECT min(CASE state WHEN 'lost' THEN '-infinity' ELSE heartbeat_at END)
         FROM pgrelay.processor WHERE id <> p_id) AS oldest_beat,
        (SELECT max(log_id) FROM pgrelay.discard) AS discard,
        (SELECT json_object_agg(name, value) FROM pgrelay.option) AS options,
        pg_current_snapshot()::text AS snapshot
    INTO seen FROM head h JOIN served c ON c.name = h.channel;

    calm_until := least(seen.runs_at, seen.jobs_at, seen.expiry_at, seen.oldest_beat + pgrelay._rest() + silence, 'infinity');
    IF calm_until > moment AND NOT seen.running AND seen.stops = '{}' THEN
        beat_after := pgrelay._rest() - interval '0.5 seconds';
    ELSE
        calm_until := NULL;
    END IF;
    IF me.heartbeat_at NOT BETWEEN moment - beat_after AND moment OR me.state <> p_state OR me.backend_pid <> pg_backend_pid() THEN
        UPDATE pgrelay.processor SET
            state = p_state, heartbeat_at = moment, backend_pid = pg_backend_pid(),
            outage_at = CASE WHEN backend_pid <> pg_backend_pid() OR heartbeat_at < moment - interval '13 seconds'
                             THEN moment ELSE outage_at END
        WHERE id = p_id AND state <> 'lost' RETURNING * INTO me;
        IF NOT FOUND THEN
            PERFORM pgrelay._processor(p_id, p_key);
        END IF;
        -- If this is the very next transaction, its own commit need not count.
        beat := pg_current_xact_id();
        IF seen.snapshot = format('%1$s:%1$s:', beat) THEN
            seen.snapshot := format('%1$s:%1$s:', beat::text::bigint + 1);
        END IF;
    END IF;

    IF seen.expiry_at <= moment OR seen.stops <> '{}' THEN
        more := pgrelay._sweep(moment);
    END IF;
    IF calm_until IS NULL AND seen.oldest_beat < moment - silence THEN
        PERFORM pgrelay._mark_lost(me);
        SELECT json_object_agg(p.id, ARRAY(
            SELECT json_build_array(b.pid, b.backend_start) FROM pgrelay.backend b WHERE b.processor = p.id))
        INTO lost FROM pgrelay.processor p WHERE p.state = 'lost';
    END IF;
    RETURN json_build_object(
        'lines', seen.lines, 'channels', seen.channels, 'jobs', coalesce(seen.jobs_at <= moment, false),
        'stops', seen.stops, 'discard', seen.discard, 'options', seen.options, 'more', more, 'lost', lost,
        'rest', CASE WHEN calm_until IS NOT NULL
                     THEN date_part('epoch', least(calm_until, me.heartbeat_at + pgrelay._rest()) - moment) END,
        'snapshot', seen.snapshot, 'now', date_part('epoch', clock_timestamp()));
END $$;
