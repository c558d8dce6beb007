-- Who may call which routine. Applied last, and again by every migrate.

CREATE OR REPLACE FUNCTION pgrelay._grant_routines(p_levels text[], p_grantee text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    routines text := (
        SELECT string_agg(format('pgrelay.%I(%s)', p.proname, pg_get_function_identity_arguments(p.oid)), ', ')
        FROM pg_proc p
        WHERE p.pronamespace = 'pgrelay'::regnamespace AND p.proname::text IN (
            SELECT unnest(names) FROM (VALUES
                ('public', '{notify, scheduled_at, on_dow, nth_dow, every_n_weeks, on_dom, month_start,
                             month_end, day_times, schedule_text}'::text[]),
                ('reader', '{list_scheduled_jobs, get_job, job_history, list_log, recent_runs, list_runs,
                             list_channels, list_processors, list_options, count_jobs, status, get_access}'),
                ('manager', '{schedule_job, unschedule_job, cancel, pause_job, resume_job, run_job_now,
                              stop_run, enable, disable}'),
                ('administrator', '{run_sql, register, update, unregister, set_option, purge, purge_queue}'),
                ('processor', '{purge, purge_queue, status, list_channels, _join, _attach, _survey, _retire,
                                _due_jobs, _fire, _report_unreadable, _claim, _release, _settle, _abandon,
                                _run_actions, _complete_action, _trim_actions, _fail_action, _amend_actions,
                                _successes, _discards, _discarded, _report_progress, _claims_of}')
            ) levels (level, names) WHERE level = ANY (p_levels)));
BEGIN
    IF routines IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', routines, p_grantee);
    END IF;
END $$;

DELETE FROM pgrelay.access WHERE pgrelay._grantee(role_name) IS NULL;

GRANT USAGE ON SCHEMA pgrelay TO PUBLIC;
REVOKE ALL ON ALL ROUTINES IN SCHEMA pgrelay FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA pgrelay FROM PUBLIC;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA pgrelay FROM PUBLIC;
-- The installer's default privileges may have given these to the Processor, which would let job
-- SQL read claims and write the log.
REVOKE ALL ON ALL TABLES IN SCHEMA pgrelay FROM pgrelay;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA pgrelay FROM pgrelay;
GRANT SELECT ON pgrelay.migration TO PUBLIC;

DO $$
BEGIN
    PERFORM pgrelay._grant_routines('{public}', 'PUBLIC');
    PERFORM pgrelay._sync_privileges(rolname) FROM pg_roles
    WHERE rolname = 'pgrelay' OR rolname IN (SELECT role_name FROM pgrelay.access);
END $$;
