-- One round trip and one implicit transaction. A DO block, so that an error can name its job;
-- the setting carries the jobs in and the ids out, since such a block has no parameters.
SELECT pg_catalog.set_config('pgrelay.bulk', {jobs}, true) IS NOT NULL;
DO $$
DECLARE
    jobs jsonb := current_setting('pgrelay.bulk');
    ids bigint[] := array_fill(NULL::bigint, ARRAY[jsonb_array_length(jobs)]);
    job record;
BEGIN
    -- In order of name, so that two batches cannot deadlock.
    FOR job IN
        SELECT * FROM jsonb_populate_recordset(NULL::pgrelay.job, jobs) WITH ORDINALITY
        ORDER BY lower(name COLLATE "default"), ordinality
    LOOP
        ids[job.ordinality] := pgrelay.schedule_job(
            job.name, job.schedule, job.payload, job.channel, job.first_run_at, job.expire_at,
            job.run_as, job.timeout_seconds, job.detached, job.timezone, job.overlap, job.missed,
            job.max_retries, job.keep_last, job.jitter_seconds, job.on_failure,
            (job.metadata ->> 0)::jsonb, job.schema_version, job.source,
            (jobs -> (job.ordinality::integer - 1) ->> 'keep_pause')::boolean);
    END LOOP;
    PERFORM set_config('pgrelay.bulk', ids::text, true);
EXCEPTION WHEN OTHERS THEN
    IF job IS NULL THEN
        RAISE;
    END IF;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('job %s: %s', to_json(left(job.name, 200)), SQLERRM);
END $$;
SELECT unnest(current_setting('pgrelay.bulk')::bigint[])::text
