-- A worker's turn: claim a batch from one line, run it, settle it. Whoever knows a claim's token
-- owns its runs, and nobody else can complete them.
--
-- Table run goes from empty to huge between two ANALYZEs, so the hot statements, here and elsewhere,
-- leave the planner no choice. Sequential scans are off. A join is written `id = ANY (ARRAY[x])`,
-- which only an index probe can serve. `(condition) IS TRUE` hides a condition from the partial
-- index that it would otherwise attract.

-- How long after its claim a batch may still begin another run.
CREATE OR REPLACE FUNCTION pgrelay._window() RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '100 ms'
$$;

-- start_by: after that no further run of the batch may begin, so that a slow run's followers can
-- be handed back, and none begins after it has expired.
--
-- head: where in the line this batch began, as epoch seconds. Passing it back skips the rows of
-- finished runs, which stay in the index for as long as anybody holds an old snapshot.
CREATE OR REPLACE FUNCTION pgrelay._claim(
    p_processor text, p_key uuid, p_token uuid, p_channel text, p_lane text, p_track pgrelay.track,
    p_limit integer, p_backend_pid integer, p_head double precision DEFAULT NULL,
    OUT action text, OUT start_by timestamptz, OUT head double precision, OUT runs pgrelay.claimed[]
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET DateStyle = ISO SET TimeZone = UTC AS $$
DECLARE
    me pgrelay.processor := pgrelay._processor(p_processor, p_key);
    line pgrelay.channel;
    since timestamptz := coalesce(to_timestamp(p_head) - interval '10 microseconds', '-infinity');
    moment timestamptz;
    objected bigint[];
BEGIN
    SELECT * INTO line FROM pgrelay.channel c
    WHERE c.name = p_channel AND c.enabled AND c.lane = p_lane AND pgrelay._serves(me, c);
    IF NOT FOUND OR me.state = 'draining' THEN
        RETURN;
    ELSIF line.concurrency_mode = 'channel' THEN
        -- The lock lasts until this claim commits, so the next claimer's check will see it.
        IF NOT pg_try_advisory_xact_lock(hashtext('pgrelay.channel'), hashtext(p_channel)) THEN
            RETURN;
        ELSIF EXISTS (SELECT FROM pgrelay.run WHERE channel = p_channel AND token IS NOT NULL) THEN
            RETURN;
        END IF;
    END IF;
    action := line.action;
    IF p_track NOT IN ('job', 'event') THEN
        p_limit := 1;
        -- Work that is never repeated needs a claim that survives a crash, whatever the server's default.
        IF current_setting('synchronous_commit') = 'off' THEN
            PERFORM set_config('synchronous_commit', 'local', true);
        END IF;
    END IF;

    LOOP
        moment := clock_timestamp();
        WITH locked AS (
            SELECT r.id, r.run_at, coalesce(octet_length(r.payload), octet_length(q.payload), 0)
                                   + coalesce(pg_column_size(q.metadata), 0) AS size,
                   q.payload, q.name, q.timeout_seconds, q.run_as, q.metadata, q.schema_version, q.keep_last,
                   pgrelay._objection(r, q, moment) AS objection, least(r.expire_at, q.expire_at) AS expire_at
            FROM pgrelay.run r LEFT JOIN pgrelay.queue q ON r.job_id IS NOT NULL AND q.id = ANY (ARRAY[r.job_id])
            WHERE r.token IS NULL AND r.channel = p_channel AND r.track = p_track AND r.run_at BETWEEN since AND moment
              -- Unless they may overlap, a job's runs go strictly in order.
              AND (r.job_id IS NULL OR q.overlap = 'parallel' OR NOT EXISTS (
                  SELECT FROM pgrelay.run e WHERE e.job_id = r.job_id AND e.id - r.id < 0 OFFSET 0))
            ORDER BY r.run_at, r.id LIMIT p_limit
            FOR UPDATE OF r SKIP LOCKED
        ), picked AS MATERIALIZED (
            SELECT * FROM (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM locked) sized
            WHERE bytes < 16 * 1024 * 1024
        ), taken AS (
            UPDATE pgrelay.run r SET token = p_token, processor = p_processor, claimed_at = clock_timestamp(),
                                     backend_pid = p_backend_pid, prunes = p.keep_last IS NOT NULL AND NOT r.manual
            FROM picked p WHERE r.id = ANY (ARRAY[p.id]) AND p.objection IS NULL
            RETURNING r.run_at, r.id, least(p.expire_at, r.claimed_at + pgrelay._window()) AS start_by, ROW(
                r.id, coalesce(r.payload, p.payload), r.scheduled_at, r.attempt,
                pgrelay._time_limit(p.timeout_seconds, p_track, line.timeout_seconds),
                date_part('epoch', moment - coalesce(r.due_at, r.scheduled_at)),
                r.job_id, p.name, r.manual, p.run_as, p.metadata, p.schema_version, r.ctid)::pgrelay.claimed AS claimed
        )
        SELECT * INTO runs, start_by, objected, head
        FROM (SELECT array_agg(claimed ORDER BY run_at, id), min(t.start_by) FROM taken t) batch,
             (SELECT array_agg(id) FILTER (WHERE objection IS NOT NULL), date_part('epoch', min(run_at)) FROM picked) rest;

        EXIT WHEN objected IS NULL;
        PERFORM pgrelay._tidy(id) FROM unnest(objected) id;
        EXIT WHEN runs IS NOT NULL OR clock_timestamp() > statement_timestamp() + interval '50 ms';
    END LOOP;
END $$;

-- Put claimed runs that never started back in line: those named, or else all but p_except.
CREATE OR REPLACE FUNCTION pgrelay._release(p_token uuid, p_channel text, p_ids bigint[] DEFAULT NULL, p_except bigint DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    released integer;
    line pgrelay.track;
BEGIN
    WITH returned AS (
        UPDATE pgrelay.run SET token = NULL, processor = NULL
        WHERE channel = p_channel AND token = p_token AND id IS DISTINCT FROM p_except
          AND (p_ids IS NULL OR id IN (SELECT unnest(p_ids)))
        RETURNING track
    )
    SELECT count(*), min(track) INTO released, line FROM returned;
    IF released > 0 THEN
        PERFORM pgrelay._wake(line, p_channel);
    END IF;
    RETURN released;
END $$;

-- Record what a worker did. Times come as microseconds ago, so the database's clock is the only one.
CREATE OR REPLACE FUNCTION pgrelay._settle(
    p_token uuid, p_ids bigint[], p_started_ago bigint[], p_finished_ago bigint[], p_details jsonb
) RETURNS void LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._close(
        p_token, p_ids,
        ARRAY(SELECT statement_timestamp() - unnest(p_started_ago) * interval '1 microsecond'),
        ARRAY(SELECT statement_timestamp() - unnest(p_finished_ago) * interval '1 microsecond'),
        ARRAY(SELECT jsonb_array_elements(p_details)));
END $$;

CREATE OR REPLACE FUNCTION pgrelay._report_progress(p_token uuid, p_id bigint, p_text text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    UPDATE pgrelay.run SET progress = p_text WHERE id = p_id AND (token = p_token) IS TRUE
$$;

-- A batch runs in order, so its first unfinished run is the one in progress.
CREATE OR REPLACE FUNCTION pgrelay._current(p_token uuid, p_channel text) RETURNS pgrelay.run
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT r FROM pgrelay.run r WHERE channel = p_channel AND token = p_token ORDER BY run_at, id + 0 LIMIT 1);
END $$;

-- The claims in a Processor's name. After a crash or a failover there may be some that it had settled.
CREATE OR REPLACE FUNCTION pgrelay._claims_of(p_processor text, p_key uuid) RETURNS TABLE (token uuid, channel text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT pgrelay._processor(p_processor, p_key);
    SELECT DISTINCT r.token, r.channel FROM pgrelay.run r WHERE r.token IS NOT NULL AND r.processor = p_processor;
$$;

-- A batch's connection died, and its backend has stopped.
CREATE OR REPLACE FUNCTION pgrelay._abandon(p_token uuid, p_channel text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    current pgrelay.run := pgrelay._current(p_token, p_channel);
BEGIN
    IF current.id IS NOT NULL THEN
        PERFORM pgrelay._crashed(current);
        PERFORM pgrelay._release(p_token, p_channel);
    END IF;
END $$;
