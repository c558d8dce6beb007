-- Wait for a moment when pg_cron has started this minute's jobs and none of these is running:
-- pg_cron cancels a running job that is switched off.
DO $$
DECLARE
    patience integer := 50;
    running text;
BEGIN
    LOOP
        IF extract(epoch FROM clock_timestamp()) % 60 BETWEEN 2 AND 52 THEN
            PERFORM pg_stat_clear_snapshot();
            SELECT string_agg(DISTINCT j.jobid::text, ', ') INTO running
            FROM cron.job j JOIN pg_stat_activity a ON a.usename = j.username AND a.datname = j.database
            WHERE j.jobid IN ({ids}) AND a.state = 'active' AND a.query <> '' AND starts_with(j.command, a.query);
            EXIT WHEN running IS NULL;
            patience := patience - 1;
            IF patience = 0 THEN
                RAISE object_not_in_prerequisite_state USING MESSAGE = format(
                    'pg_cron is running job %s, and would cancel it. Nothing was changed. '
                    'Try again when it has finished, or pick the other jobs with --job.', running);
            END IF;
        END IF;
        PERFORM pg_sleep(0.1);
    END LOOP;
    PERFORM set_config('pgrelay.cutover_by', (floor(extract(epoch FROM clock_timestamp()) / 60) * 60 + 58)::text, true);
END $$;
