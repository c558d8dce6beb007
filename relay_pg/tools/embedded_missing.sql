-- The statements that create what the embedded server lacks. CREATE DATABASE cannot stand in a block.
SELECT statement FROM (VALUES
    (1, to_regrole('relay') IS NULL,
        'CREATE ROLE relay LOGIN CREATEROLE CREATEDB; CREATE ROLE pgrelay LOGIN'),
    (2, NOT EXISTS (SELECT FROM pg_database WHERE datname = 'relay'),
        'CREATE DATABASE relay OWNER relay')
) steps (step, missing, statement)
WHERE missing ORDER BY step
