-- pg_settings leaves out what the caller may not see, and settings that this pg_cron does not have.
SELECT (SELECT jsonb_object_agg(name, setting) FROM pg_catalog.pg_settings
        WHERE name LIKE 'cron.%' OR name IN ('port', 'max_connections')),
       (SELECT setting::integer FROM pg_catalog.pg_settings
        WHERE name = 'cron.max_running_jobs' AND source <> 'default'),
       pg_catalog.pg_has_role('pg_read_all_settings', 'USAGE'),
       pg_catalog.current_database()
