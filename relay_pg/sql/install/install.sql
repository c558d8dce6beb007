-- Installs or upgrades schema pgrelay (version {version}). Printed by `relay-pg migrate --sql`.
-- It is one statement, so it applies whole or not at all, and it is safe to repeat.
DO $install$
DECLARE
    callers_settings CONSTANT jsonb := pg_catalog.jsonb_build_object(
        'role', pg_catalog.current_setting('role'),
        'search_path', pg_catalog.current_setting('search_path'),
        'check_function_bodies', pg_catalog.current_setting('check_function_bodies'),
        'client_min_messages', pg_catalog.current_setting('client_min_messages'),
        'standard_conforming_strings', pg_catalog.current_setting('standard_conforming_strings'));
    schema_owner name;
    installed integer;
BEGIN
    SET LOCAL search_path = pgrelay, pg_temp;
    SET LOCAL check_function_bodies = off;  -- Routines may call ones that a later file defines.
    SET LOCAL client_min_messages = warning;
    SET LOCAL standard_conforming_strings = on;

    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'This server is PostgreSQL %s. relay-pg needs 14 or newer.',
            current_setting('server_version'));
    END IF;
    IF current_user = 'pgrelay' THEN
        RAISE insufficient_privilege USING MESSAGE =
            'Role pgrelay runs jobs, so it must not own the schema. '
            'Migrate as another role, such as the owner of the database.';
    END IF;

    PERFORM pg_advisory_xact_lock(31638894524981625);

    SELECT pg_get_userbyid(nspowner) INTO schema_owner FROM pg_namespace WHERE nspname = 'pgrelay';
    IF NOT FOUND THEN
        IF NOT has_database_privilege(current_database(), 'CREATE') THEN
            RAISE insufficient_privilege USING MESSAGE = format(
                'Role %1$I may not create a schema here. Migrate as the owner of the database, '
                'or have the owner run: GRANT CREATE ON DATABASE %2$I TO %1$I;',
                current_user, current_database());
        END IF;
        CREATE SCHEMA pgrelay;
    ELSIF NOT pg_has_role(schema_owner, 'MEMBER') THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'Schema pgrelay belongs to role %I, not to %I. Migrate as its owner.',
            schema_owner, current_user);
    END IF;

    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'pgrelay') THEN
        BEGIN
            CREATE ROLE pgrelay LOGIN;
        EXCEPTION
            -- Roles belong to the whole server, and the lock above to one database.
            WHEN duplicate_object OR unique_violation THEN NULL;
            WHEN insufficient_privilege THEN
                RAISE insufficient_privilege USING MESSAGE = format(
                    'Role %I may not create the Processor''s role. Have an administrator run '
                    '"CREATE ROLE pgrelay LOGIN;" and then migrate again.', current_user);
        END;
    END IF;

    -- A definer function runs as its owner, so an administrator's upgrade must not own any.
    IF schema_owner <> current_user THEN
        PERFORM set_config('role', schema_owner, true);
    END IF;

    CREATE TABLE IF NOT EXISTS pgrelay.migration (
        version integer PRIMARY KEY,
        name text NOT NULL,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
    SELECT coalesce(max(version), 0) INTO installed FROM pgrelay.migration;
    IF installed > {version} THEN
        RAISE SQLSTATE 'RP001' USING MESSAGE = format({too_new}, installed, {version});
    END IF;

{steps}

    PERFORM set_config(key, value, true) FROM jsonb_each_text(callers_settings);
END
$install$;
