-- Who is calling, and what they may reach. Inside a definer routine current_user is the owner.

CREATE OR REPLACE FUNCTION pgrelay._caller() RETURNS name LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;

CREATE OR REPLACE FUNCTION pgrelay._caller_has(p_role name) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT pg_has_role(pgrelay._caller(), p_role, 'USAGE')
$$;

-- The role that was granted access under this name. NULL if it was dropped, even if another role
-- has the name now: that one lacks the privileges that came with the grant.
CREATE OR REPLACE FUNCTION pgrelay._grantee(p_role name) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    role_id oid := to_regrole(quote_ident(p_role));
BEGIN
    RETURN CASE WHEN has_function_privilege(role_id, 'pgrelay.get_access()'::regprocedure, 'EXECUTE') THEN role_id END;
END $$;

-- The channels that the caller was granted: NULL for all of them, empty for none.
CREATE OR REPLACE FUNCTION pgrelay._granted(p_to_manage boolean) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pgrelay._caller_has(current_user) THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE WHEN bool_or(a.channels IS NULL) THEN NULL
                    ELSE coalesce(array_agg(channel), '{}') END
        FROM pgrelay.access a
        LEFT JOIN unnest(a.channels) channel ON true
        WHERE (a.manages OR NOT p_to_manage)
          AND pg_has_role(pgrelay._caller(), pgrelay._grantee(a.role_name), 'USAGE')
    );
END $$;

CREATE OR REPLACE FUNCTION pgrelay._within(p_channel text, p_scope text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT p_scope IS NULL OR p_channel = ANY (p_scope)
$$;

CREATE OR REPLACE FUNCTION pgrelay._deny(p_what text, p_fix text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format(
        'Role %s may not %s. %s', to_json(pgrelay._caller()), p_what, p_fix);
END $$;

CREATE OR REPLACE FUNCTION pgrelay._ask_for(p_grant text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('The schema''s owner can allow it: SELECT pgrelay.%s(%L).', p_grant, pgrelay._caller())
$$;

-- The same, but a caller who was granted nothing is refused.
CREATE OR REPLACE FUNCTION pgrelay._scope(p_to_manage boolean) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    scope text[] := pgrelay._granted(p_to_manage);
BEGIN
    IF scope = '{}' AND p_to_manage THEN
        PERFORM pgrelay._deny('manage jobs', pgrelay._ask_for('grant_user'));
    ELSIF scope = '{}' THEN
        PERFORM pgrelay._deny('read jobs', pgrelay._ask_for('grant_reader'));
    END IF;
    RETURN scope;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._require_full_grant(p_what text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pgrelay._granted(true) IS NOT NULL THEN
        PERFORM pgrelay._deny(p_what, pgrelay._ask_for('grant_user'));
    END IF;
END $$;

-- A role's name as typed, or failing that as SQL would fold it.
CREATE OR REPLACE FUNCTION pgrelay._role(p_field text, p_role text) RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_role name := (
        SELECT rolname FROM pg_roles WHERE rolname::text IN (p_role, pgrelay._key(p_role))
        ORDER BY rolname::text <> p_role LIMIT 1);
BEGIN
    IF found_role IS NULL THEN
        RAISE undefined_object USING MESSAGE = format(
            '%s: role %s does not exist. Check the name, or create the role.',
            p_field, pgrelay._shown(p_role));
    END IF;
    RETURN found_role;
END $$;

-- The role that ad-hoc SQL is to run as, which both the caller and the Processor must hold.
CREATE OR REPLACE FUNCTION pgrelay._run_as(p_role text) RETURNS name LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    target name := pgrelay._role('run_as', p_role);
    holds text := CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END;
BEGIN
    IF NOT pg_has_role(pgrelay._caller(), target, holds) THEN
        PERFORM pgrelay._deny(format('run SQL as %s, which it does not hold', to_json(target)),
                              format('Ask for: GRANT %I TO %I.', target, pgrelay._caller()));
    ELSIF pg_has_role(target, current_user, 'MEMBER') THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'run_as: %s is a superuser or owns schema pgrelay, and job SQL never runs as either. '
            'Name a role that has only the privileges the job needs.', to_json(target));
    ELSIF NOT pg_has_role('pgrelay', target, holds) THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'run_as: the Processor cannot become %s. Allow it once: GRANT %I TO pgrelay.',
            to_json(target), target);
    END IF;
    RETURN target;
END $$;

-- Make one role's privileges match its row in pgrelay.access.
CREATE OR REPLACE FUNCTION pgrelay._sync_privileges(p_role name) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    granted pgrelay.access := (SELECT a FROM pgrelay.access a WHERE role_name = p_role);
    levels text[] := ARRAY[
        CASE WHEN granted.manages IS NOT NULL THEN 'reader' END,
        CASE WHEN granted.manages THEN 'manager' END,
        CASE WHEN granted.manages AND granted.channels IS NULL THEN 'administrator' END,
        CASE WHEN p_role = 'pgrelay' THEN 'processor' END];
BEGIN
    IF pg_has_role(p_role, current_user, 'USAGE') THEN
        RETURN;  -- Revoking would strip the owner of its own privileges.
    END IF;
    EXECUTE format('REVOKE ALL ON ALL ROUTINES IN SCHEMA pgrelay FROM %I', p_role);
    EXECUTE format('REVOKE ALL ON pgrelay.log, pgrelay.processor FROM %I', p_role);
    PERFORM pgrelay._grant_routines(levels, quote_ident(p_role));
    -- The tables hold every channel's rows, so a grant for some channels reads through functions.
    IF granted.manages IS NOT NULL AND granted.channels IS NULL THEN
        EXECUTE format('GRANT SELECT ON pgrelay.log, pgrelay.processor TO %I', p_role);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._set_access(p_role text, p_manages boolean, p_channels text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target name;
BEGIN
    IF NOT pgrelay._caller_has(current_user) THEN
        PERFORM pgrelay._deny('grant or revoke access', format('Connect as %I, the schema''s owner.', current_user));
    END IF;
    target := pgrelay._role('role', p_role);
    IF p_channels = '{}' THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'channels: the list is empty. Name a channel, or leave the list out to grant them all.';
    ELSIF p_channels IS NOT NULL THEN
        p_channels := ARRAY(SELECT DISTINCT (pgrelay._channel(c, NULL)).name FROM unnest(p_channels) c);
        IF 'pg_relay_adhoc' = ANY (p_channels) THEN
            RAISE invalid_parameter_value USING MESSAGE =
                'channels: pg_relay_adhoc runs any SQL, so it cannot be part of a limited grant. '
                'Leave the list out to grant everything.';
        END IF;
    END IF;
    DELETE FROM pgrelay.access WHERE role_name = target;
    INSERT INTO pgrelay.access SELECT target, p_manages, p_channels WHERE p_manages IS NOT NULL;
    PERFORM pgrelay._sync_privileges(target);
END $$;

CREATE OR REPLACE FUNCTION pgrelay.grant_user(p_role text, p_channels text[] DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._set_access(p_role, true, p_channels)
$$;

CREATE OR REPLACE FUNCTION pgrelay.grant_reader(p_role text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._set_access(p_role, false, NULL)
$$;

CREATE OR REPLACE FUNCTION pgrelay.revoke_user(p_role text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._set_access(p_role, NULL, NULL)
$$;

-- What the caller may do. channels is NULL when it may manage them all.
CREATE OR REPLACE FUNCTION pgrelay.get_access(OUT role_name text, OUT manages boolean, OUT channels text[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._scope(false);
    role_name := pgrelay._caller();
    channels := pgrelay._granted(true);
    manages := channels IS DISTINCT FROM '{}';
END $$;
