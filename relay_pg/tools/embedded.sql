-- Lets jobs use whatever the user creates in the embedded database. Safe to repeat.
-- Default privileges are given schema by schema, because database-wide ones would also open
-- pgrelay's own tables to job SQL.
CREATE SCHEMA IF NOT EXISTS relay_embedded;

CREATE OR REPLACE PROCEDURE relay_embedded.share(p_schema name) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'GRANT ALL ON SCHEMA %1$I TO pgrelay;'
        'GRANT ALL ON ALL TABLES IN SCHEMA %1$I TO pgrelay;'
        'GRANT ALL ON ALL SEQUENCES IN SCHEMA %1$I TO pgrelay;'
        'ALTER DEFAULT PRIVILEGES FOR ROLE relay IN SCHEMA %1$I GRANT ALL ON TABLES TO pgrelay;'
        'ALTER DEFAULT PRIVILEGES FOR ROLE relay IN SCHEMA %1$I GRANT ALL ON SEQUENCES TO pgrelay',
        p_schema);
END
$$;

CREATE OR REPLACE FUNCTION relay_embedded.share_new_schema() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    created name;
BEGIN
    FOR created IN
        SELECT nspname FROM pg_event_trigger_ddl_commands() JOIN pg_namespace n ON n.oid = objid
        WHERE object_type = 'schema' AND nspname <> 'pgrelay'
    LOOP
        CALL relay_embedded.share(created);
    END LOOP;
END
$$;

DROP EVENT TRIGGER IF EXISTS share_new_schema;
CREATE EVENT TRIGGER share_new_schema ON ddl_command_end WHEN TAG IN ('CREATE SCHEMA')
    EXECUTE FUNCTION relay_embedded.share_new_schema();

ALTER SCHEMA public OWNER TO relay;
CALL relay_embedded.share('public');

-- The user, in turn, can use whatever jobs create.
GRANT pgrelay TO relay;
