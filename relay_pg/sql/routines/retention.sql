-- The only routines that delete history.

-- keep_last. Artifacts are handed on, so a prune that is interrupted is finished later.
CREATE OR REPLACE FUNCTION pgrelay._prune(p_job_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    keep integer := (SELECT keep_last FROM pgrelay.queue WHERE id = p_job_id AND (state = 'live') IS TRUE);
BEGIN
    WITH older AS (
        SELECT id FROM pgrelay.log
        WHERE queue_id = p_job_id AND outcome = 'ok' AND NOT manual AND keep IS NOT NULL
        ORDER BY id + 0 DESC OFFSET keep
    ), pruned AS (
        DELETE FROM pgrelay.log WHERE id = ANY (ARRAY(
            SELECT id FROM pgrelay.log WHERE id = ANY (ARRAY(TABLE older)) FOR UPDATE SKIP LOCKED))
        RETURNING id, channel, result, artifact
    )
    INSERT INTO pgrelay.discard (log_id, channel, result) SELECT id, channel, result FROM pruned WHERE artifact;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'pgrelay could not prune the history of job %: %', p_job_id, SQLERRM;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._purge_before(p_hours integer, p_what text) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pgrelay._caller_has('pgrelay') THEN
        PERFORM pgrelay._require_full_grant(p_what);
    END IF;
    IF p_hours IS NULL THEN
        PERFORM pgrelay._refuse('hours: no value given. Pass how many hours to keep.');
    END IF;
    RETURN clock_timestamp() - make_interval(hours => pgrelay._number('hours', p_hours, 0, 876000));
END $$;

CREATE OR REPLACE FUNCTION pgrelay.purge(p_hours integer DEFAULT 168, p_limit integer DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := pgrelay._purge_before(p_hours, 'purge the log');
    spared text[] := ARRAY(SELECT name FROM pgrelay.channel WHERE keep_log);
    most integer := pgrelay._limit(p_limit);
    deleted bigint := 0;
    slice bigint;
BEGIN
    LOOP  -- In slices, so that the list of rows stays small.
        WITH gone AS (
            DELETE FROM pgrelay.log WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM pgrelay.log
                WHERE finished_at <= cutoff AND NOT artifact AND channel <> ALL (spared)
                ORDER BY finished_at DESC LIMIT least(50000, most - deleted) FOR UPDATE SKIP LOCKED))
            RETURNING finished_at
        )
        SELECT count(*), min(finished_at) INTO slice, cutoff FROM gone;
        deleted := deleted + slice;
        EXIT WHEN slice < 50000;
    END LOOP;
    RETURN deleted;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.purge_queue(p_hours integer DEFAULT 24)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := pgrelay._purge_before(p_hours, 'purge the queue');
    deleted bigint;
BEGIN
    WITH gone AS (
        DELETE FROM pgrelay.queue q
        WHERE finished_at <= cutoff AND NOT EXISTS (SELECT FROM pgrelay.run WHERE job_id = q.id)
        RETURNING id, name_key, channel
    ), tallies AS (
        DELETE FROM pgrelay.tally WHERE job_id IN (SELECT id FROM gone)
    ), names AS (
        INSERT INTO pgrelay.former_job SELECT * FROM gone WHERE name_key IS NOT NULL
    )
    SELECT count(*) INTO deleted FROM gone;
    DELETE FROM pgrelay.former_job f WHERE NOT EXISTS (SELECT FROM pgrelay.log WHERE queue_id = f.id);
    RETURN deleted;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._discards(p_processor text, p_key uuid, p_channels text[])
RETURNS TABLE (log_id bigint, channel text, result jsonb)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._processor(p_processor, p_key);
    SELECT d.log_id, d.channel, d.result FROM pgrelay.discard d WHERE d.channel = ANY (p_channels) ORDER BY 1;
$$;

CREATE OR REPLACE FUNCTION pgrelay._discarded(p_processor text, p_key uuid, p_log_id bigint, p_error text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._processor(p_processor, p_key);
    DELETE FROM pgrelay.discard WHERE log_id = p_log_id AND p_error IS NULL;
    UPDATE pgrelay.discard SET error = p_error WHERE log_id = p_log_id;
$$;
