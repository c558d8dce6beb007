SELECT extversion, pg_catalog.row_security_active(to_regclass('cron.job')),
       EXISTS (SELECT FROM pg_catalog.pg_proc
               WHERE pronamespace = to_regnamespace('cron') AND proname = 'alter_job'
                 AND pg_catalog.has_function_privilege(oid, 'EXECUTE'))
FROM pg_catalog.pg_extension WHERE extname = 'pg_cron'
