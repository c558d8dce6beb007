-- The live job, if any, that each name stands for. Only the database knows how it compares names.
SELECT wanted, to_json(job) FROM unnest(%s::text[]) wanted, pgrelay.get_job(wanted) job
