-- Processors: joining, liveness and rescue. There is no leader.
--
-- Rescue has three steps, so that no run is ever in two places:
--   1. A peer marks a silent Processor `lost`. It can then claim nothing and open no session.
--   2. The peer ends the lost Processor's backends, and waits until they are gone.
--   3. _retire() puts its runs back in line.

-- The time between heartbeats while there is no work. Otherwise it is a second.
CREATE OR REPLACE FUNCTION pgrelay._rest() RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '8 seconds'
$$;

-- A Processor that has been silent for 5 seconds may be resting, if its session is still there.
-- A standby cannot see that session.
CREATE OR REPLACE FUNCTION pgrelay._alive(p_processor pgrelay.processor) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p_processor.state = 'running' AND CASE
        WHEN p_processor.heartbeat_at > statement_timestamp() - interval '5 seconds' THEN true
        WHEN p_processor.heartbeat_at > statement_timestamp() - interval '4 seconds' - pgrelay._rest()
        THEN pg_is_in_recovery() OR EXISTS (SELECT FROM pg_stat_get_activity(p_processor.backend_pid))
        ELSE false END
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
        WHERE processor = p_id AND pid NOT IN (SELECT pid FROM pg_stat_get_activity(NULL))
          AND backend_start < now() - interval '1 second' AND backend_start < p_backend_start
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
        SELECT p.id FROM pgrelay.processor p, LATERAL (
            -- One that was resting may claim work a second before its next heartbeat.
            SELECT greatest(p.heartbeat_at, max(r.claimed_at)) FROM pgrelay.run r
            WHERE r.token IS NOT NULL AND r.processor = p.id
              AND r.claimed_at < p.heartbeat_at + pgrelay._rest()) last (sign)
        WHERE p.state <> 'lost' AND last.sign < me.heartbeat_at - interval '2.5 seconds'
          AND coalesce(me.outage_at < lease_ago, true)
          AND (greatest(last.sign, me.started_at) < lease_ago
               -- With no session on record since the server started, it is the server that went away.
               OR (SELECT count(*) > 0 AND count(a.pid) = 0 FROM pgrelay.backend b
                   LEFT JOIN pg_stat_activity a ON a.pid = b.pid AND a.datname = current_database()
                   WHERE b.processor = p.id AND b.backend_start > pg_postmaster_start_time()))
        FOR UPDATE OF p SKIP LOCKED);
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
