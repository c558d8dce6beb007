-- Work that runs once: events and ad-hoc SQL.

CREATE OR REPLACE FUNCTION pgrelay._enqueue(
    p_job_id bigint, p_channel text, p_track pgrelay.track, p_payload text,
    p_run_at timestamptz, p_expire_at timestamptz
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    run_id bigint := coalesce(p_job_id, nextval('pgrelay.id_seq'));
    starts timestamptz := coalesce(pgrelay._instant('run_at', p_run_at), clock_timestamp());
BEGIN
    INSERT INTO pgrelay.run (id, job_id, channel, track, payload, run_at, scheduled_at, expire_at)
    VALUES (run_id, p_job_id, p_channel, p_track, p_payload, starts, starts, pgrelay._instant('expire_at', p_expire_at));
    IF starts <= clock_timestamp() THEN
        PERFORM pgrelay._wake(p_track, p_channel);
    ELSE
        PERFORM pgrelay._wake();
    END IF;
    RETURN run_id;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.notify(
    p_channel text, p_payload text DEFAULT NULL,
    p_run_at timestamptz DEFAULT NULL, p_expire_at timestamptz DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pgrelay._enqueue(NULL, pgrelay._require_enabled(pgrelay._event_channel('channel', p_channel)), 'event',
                            pgrelay._bounded('payload', p_payload), p_run_at, p_expire_at);
END $$;

-- The one-shot's queue row and its only run share an id.
CREATE OR REPLACE FUNCTION pgrelay.run_sql(
    p_sql text, p_run_at timestamptz DEFAULT NULL, p_expire_at timestamptz DEFAULT NULL,
    p_run_as text DEFAULT NULL, p_timeout_seconds integer DEFAULT NULL, p_detached boolean DEFAULT false
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shot pgrelay.queue;
BEGIN
    PERFORM pgrelay._require_full_grant('run ad-hoc SQL');
    IF pgrelay._trimmed(p_sql) IS NULL THEN
        PERFORM pgrelay._refuse('sql: there is nothing to run. Pass a statement.');
    END IF;
    INSERT INTO pgrelay.queue (channel, payload, run_as, timeout_seconds, detached)
    VALUES (pgrelay._require_enabled(pgrelay._channel('pg_relay_adhoc', NULL)), pgrelay._bounded('sql', p_sql),
            pgrelay._run_as(p_run_as), pgrelay._timeout(p_timeout_seconds), coalesce(p_detached, false))
    RETURNING * INTO shot;
    RETURN pgrelay._enqueue(shot.id, shot.channel, pgrelay._track(NULL, shot.detached), NULL, p_run_at, p_expire_at);
END $$;

-- Inside a run, the occurrence that it is for. NULL anywhere else.
CREATE OR REPLACE FUNCTION pgrelay.scheduled_at() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT nullif(pg_catalog.current_setting('pgrelay.scheduled_at', true), '')::timestamptz
$$;
