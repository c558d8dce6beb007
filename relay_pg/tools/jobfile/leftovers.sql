-- The jobs that a file made and no longer names.
SELECT name FROM pgrelay.list_scheduled_jobs(p_source => %s)
WHERE id NOT IN (SELECT unnest(%s::bigint[]))
