-- Processors: joining, the heartbeat, and rescue. There is no leader.
--
-- Rescue has three steps, so that no run is ever in two places:
--   1. A peer marks a silent Processor `lost`. It can then claim nothing and open no session.
--   2. The peer ends the lost Processor's backends, and waits until they are gone.
--   3. _retire() puts its runs back in line.

CREATE OR REPLACE FUNCTION pgrelay._alive(p_processor pgrelay.processor) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p_processor.state = 'running' AND p_processor.heartbeat_at > statement_timestamp() - interval '5 seconds'
$$;

CREATE OR REPLACE FUNCTION pgrelay._serves(p_processor pgrelay.processor, p_channel pgrelay.channel)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (p_channel.node IS NULL OR p_channel.node = p_processor.node)
       AND (p_channel.lane <> 'handler' OR p_channel.name = ANY (p_processor.handlers))
$$;

-- Job SQL shares the Processor's role, so a Processor proves who it is with a key.
CREATE OR REPLACE FUNCTION pgrelay._processor(p_id text, p_key uuid) RETURNS pgrelay.processor
LANGUAGE plpgsql STABLE AS $$
DECLARE
    me pgrelay.processor;
BEGIN
    SELECT * INTO me FROM pgrelay.processor WHERE id = p_id AND key_hash = sha256(uuid_send(p_key)) AND state <> 'lost';
    IF NOT FOUND THEN
        RAISE SQLSTATE 'RL001' USING MESSAGE = format('Processor %s is not in the fleet.', pgrelay._shown(p_id));
    END IF;
    RETURN me;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._join(
    p_id text, p_key uuid, p_host text, p_pid integer, p_node text, p_workers integer, p_handlers text[],
    p_version text, p_after_outage boolean, OUT system_id bigint
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (pgrelay._caller_has('pgrelay') OR pgrelay._caller_has(current_user)) THEN
        PERFORM pgrelay._deny('run a Processor', 'Connect as role pgrelay.');
    -- A reset gives the value that the session started with, which job SQL cannot change.
    ELSIF set_config('pgrelay.session', NULL, true) = 'work' THEN
        PERFORM pgrelay._deny('run a Processor from inside a job', 'Use `relay-pg run`.');
    END IF;
    INSERT INTO pgrelay.processor (
        id, host, pid, node, workers, handlers, version, backend_pid, started_at, heartbeat_at, outage_at, key_hash)
    VALUES (p_id, p_host, p_pid, pgrelay._key(p_node), p_workers, p_handlers, p_version, pg_backend_pid(),
            now(), now(), CASE WHEN p_after_outage THEN now() END, sha256(uuid_send(p_key)))
    ON CONFLICT DO NOTHING;
    PERFORM set_config('synchronous_commit', 'local', true);
    system_id := (SELECT i.system_id FROM pgrelay.installation i);
END $$;

-- Record the calling session, before it does any work. The lock keeps step 1 from passing it by.
CREATE OR REPLACE FUNCTION pgrelay._attach(p_id text, p_key uuid, p_backend_start timestamptz)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM pgrelay.processor WHERE id = p_id AND key_hash = sha256(uuid_send(p_key)) FOR SHARE;
    PERFORM pgrelay._processor(p_id, p_key);
    DELETE FROM pgrelay.backend WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrelay.backend
        WHERE processor = p_id AND pid NOT IN (SELECT pid FROM pg_stat_activity) AND backend_start < now() - interval '1 second'
          AND backend_start < p_backend_start
        FOR UPDATE SKIP LOCKED));
    INSERT INTO pgrelay.backend VALUES (p_id, pg_backend_pid(), p_backend_start);
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- Step 1. A killed Processor's sessions end within a second, so a short silence is proof enough.
-- Otherwise it gets a lease of 20 seconds, of which this Processor must have seen all: after an
-- outage every heartbeat is old, and the others are probably on their way back.
CREATE OR REPLACE FUNCTION pgrelay._mark_lost(me pgrelay.processor) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lease_ago timestamptz := me.heartbeat_at - interval '20 seconds';
BEGIN
    UPDATE pgrelay.processor SET state = 'lost' WHERE id IN (
        SELECT p.id FROM pgrelay.processor p
        WHERE p.state <> 'lost' AND p.heartbeat_at < me.heartbeat_at - interval '2.5 seconds'
          AND coalesce(me.outage_at < lease_ago, true)
          AND (greatest(p.heartbeat_at, me.started_at) < lease_ago
               -- With no session on record since the server started, it is the server that went away.
               OR (SELECT count(*) > 0 AND count(a.pid) = 0 FROM pgrelay.backend b
                   LEFT JOIN pg_stat_activity a ON a.pid = b.pid AND a.datname = current_database()
                   WHERE b.processor = p.id AND b.backend_start > pg_postmaster_start_time()))
        FOR UPDATE SKIP LOCKED);
END $$;

-- Step 3, and also how a Processor leaves. Returns the number of runs that it still held.
CREATE OR REPLACE FUNCTION pgrelay._retire(p_id text, p_key uuid, p_leaver text)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    held integer;
BEGIN
    PERFORM pgrelay._processor(p_id, p_key);
    DELETE FROM pgrelay.processor WHERE id = p_leaver AND (state = 'lost' OR id = p_id);
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    DELETE FROM pgrelay.backend WHERE processor = p_leaver;
    PERFORM pgrelay._crashed(r) FROM pgrelay.run r WHERE token IS NOT NULL AND processor = p_leaver ORDER BY job_id + 0;
    GET DIAGNOSTICS held = ROW_COUNT;
    RETURN held;
END $$;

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
CREATE OR REPLACE FUNCTION pgrelay._survey(p_id text, p_key uuid, p_state text, p_horizon interval)
RETURNS json LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    me pgrelay.processor := pgrelay._processor(p_id, p_key);
    moment timestamptz := clock_timestamp();
    seen record;
    more boolean := false;
    lost json;
BEGIN
    IF me.heartbeat_at NOT BETWEEN moment - interval '0.5 seconds' AND moment
       OR me.state <> p_state OR me.backend_pid <> pg_backend_pid() THEN
        UPDATE pgrelay.processor SET
            state = p_state, heartbeat_at = moment, backend_pid = pg_backend_pid(),
            outage_at = CASE WHEN backend_pid <> pg_backend_pid() OR heartbeat_at < moment - interval '10 seconds'
                             THEN moment ELSE outage_at END
        WHERE id = p_id AND state <> 'lost' RETURNING * INTO me;
        IF NOT FOUND THEN
            PERFORM pgrelay._processor(p_id, p_key);
        END IF;
    END IF;

    WITH RECURSIVE line AS (  -- The head of each line, in one index probe apiece.
        (SELECT channel, track, run_at FROM pgrelay.run WHERE token IS NULL ORDER BY 1, 2, 3 LIMIT 1)
        UNION ALL
        SELECT head.* FROM line, LATERAL (
            SELECT r.channel, r.track, r.run_at FROM pgrelay.run r
            WHERE r.token IS NULL AND (r.channel, r.track) > (line.channel, line.track)
            ORDER BY 1, 2, 3 LIMIT 1) head
    ), served AS MATERIALIZED (
        SELECT c.name, c.lane, c.concurrency_mode FROM pgrelay.channel c WHERE c.enabled AND pgrelay._serves(me, c)
    )
    SELECT
        (SELECT json_agg(json_build_array(c.name, l.track, l.run_at <= moment, (
            SELECT date_part('epoch', min(r.run_at)) FROM pgrelay.run r
            WHERE r.token IS NULL AND r.channel = l.channel AND r.track = l.track AND r.run_at > moment)))
         FROM line l JOIN served c ON c.name = l.channel) AS lines,
        (SELECT json_object_agg(name, json_build_array(lane, concurrency_mode = 'channel')) FROM served) AS channels,
        EXISTS (SELECT FROM served c, LATERAL (
            SELECT FROM pgrelay.queue q
            WHERE q.state = 'live' AND q.channel = c.name AND q.due_at <= moment + p_horizon LIMIT 1) due)
        OR EXISTS (SELECT FROM pgrelay.queue
                   WHERE state = 'live' AND due_at IS NULL AND paused_at IS NULL AND name IS NOT NULL) AS jobs,
        ARRAY(SELECT run_id FROM pgrelay.stop_request) AS stops,
        EXISTS (SELECT FROM pgrelay.queue WHERE state = 'live' AND expire_at <= moment)
        OR EXISTS (SELECT FROM pgrelay.run WHERE token IS NULL AND expire_at <= moment) AS expiring,
        EXISTS (SELECT FROM pgrelay.processor
                WHERE state = 'lost' OR heartbeat_at < moment - interval '2.5 seconds') AS silent,
        (SELECT max(log_id) FROM pgrelay.discard) AS discard,
        (SELECT json_object_agg(name, value) FROM pgrelay.option) AS options
    INTO seen;

    IF seen.expiring OR seen.stops <> '{}' THEN
        more := pgrelay._sweep(moment);
    END IF;
    IF seen.silent THEN
        PERFORM pgrelay._mark_lost(me);
        SELECT json_object_agg(p.id, ARRAY(
            SELECT json_build_array(b.pid, b.backend_start) FROM pgrelay.backend b WHERE b.processor = p.id))
        INTO lost FROM pgrelay.processor p WHERE p.state = 'lost';
    END IF;
    RETURN json_build_object(
        'lines', seen.lines, 'channels', seen.channels, 'jobs', seen.jobs, 'stops', seen.stops,
        'discard', seen.discard, 'options', seen.options, 'more', more, 'lost', lost,
        'now', date_part('epoch', clock_timestamp()));
END $$;
