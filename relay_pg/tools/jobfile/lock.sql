-- Applies take turns, so that each plans from what the one before it left.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('pgrelay.apply'), 0)
