-- Each job, with the settings that logging in as its role gives and logging in as pgrelay does not.
WITH login AS (
    SELECT DISTINCT ON (r.rolname, d.datname, split_part(setting, '=', 1)) r.rolname, d.datname, setting
    FROM pg_catalog.pg_db_role_setting s
    JOIN pg_catalog.pg_roles r ON r.oid = s.setrole
    JOIN pg_catalog.pg_database d ON s.setdatabase IN (0, d.oid), unnest(s.setconfig) setting
    ORDER BY r.rolname, d.datname, split_part(setting, '=', 1), s.setdatabase DESC
)
SELECT jobid, to_jsonb(j) ->> 'jobname', schedule, command, nodename, nodeport, database, username, active,
       ARRAY(SELECT setting FROM login WHERE rolname = j.username AND datname = j.database
             EXCEPT SELECT setting FROM login WHERE rolname = 'pgrelay' AND datname = j.database
             ORDER BY 1)
FROM cron.job j ORDER BY jobid
