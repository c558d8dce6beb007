-- Checks of what callers pass in. Each message names the field, the value and the fix.

CREATE OR REPLACE FUNCTION pgrelay._trimmed(p_text text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(btrim(p_text, E' \t\r\n'), '')
$$;

-- How names are compared.
CREATE OR REPLACE FUNCTION pgrelay._key(p_name text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT lower(pgrelay._trimmed(p_name) COLLATE "default")
$$;

-- A caller's text as a message quotes it: short, and on one line.
CREATE OR REPLACE FUNCTION pgrelay._shown(p_text text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(to_json(left(p_text, 200))::text, 'NULL')
$$;

CREATE OR REPLACE FUNCTION pgrelay._refuse(p_message text, VARIADIC p_values text[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(p_message, VARIADIC p_values);
END $$;

CREATE OR REPLACE FUNCTION pgrelay._name(p_field text, p_name text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    name text := pgrelay._trimmed(p_name);
BEGIN
    IF name IS NULL OR length(name) > 200 OR name ~ '[\x01-\x1f\x7f]' THEN
        PERFORM pgrelay._refuse('%s: %s is not a name. Use 1 to 200 characters on one line.',
                                p_field, pgrelay._shown(p_name));
    END IF;
    RETURN name;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._number(p_field text, p_value bigint, p_low bigint, p_high bigint)
RETURNS integer LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF p_value NOT BETWEEN p_low AND p_high THEN
        PERFORM pgrelay._refuse('%s: %s is out of range. Use %s to %s.',
                                p_field, p_value::text, p_low::text, p_high::text);
    END IF;
    RETURN p_value;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._choice(p_field text, p_value text, p_choices text[])
RETURNS text LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF pgrelay._key(p_value) = ANY (p_choices) THEN
        RETURN pgrelay._key(p_value);
    END IF;
    PERFORM pgrelay._refuse('%s: %s is not a choice. Use one of: %s.',
                            p_field, pgrelay._shown(p_value), array_to_string(p_choices, ', '));
END $$;

-- Clients and Processors cannot hold the infinities, or years outside four digits.
CREATE OR REPLACE FUNCTION pgrelay._instant(p_field text, p_at timestamptz)
RETURNS timestamptz LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF p_at NOT BETWEEN '1900-01-01 00:00Z' AND '9999-12-30 00:00Z' THEN
        PERFORM pgrelay._refuse('%s: %s is out of range. Use a time from the year 1900 to 9999, or NULL.',
                                p_field, p_at::text);
    END IF;
    RETURN p_at;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._bounded(p_field text, p_text text) RETURNS text LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF octet_length(p_text) > 1048576 THEN
        PERFORM pgrelay._refuse('%s: %s bytes is over the limit of 1 MiB. Store it in a table and pass its key.',
                                p_field, octet_length(p_text)::text);
    END IF;
    RETURN p_text;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._timeout(p_seconds integer) RETURNS integer LANGUAGE sql AS $$
    SELECT pgrelay._number('timeout_seconds', p_seconds, 1, 43200)
$$;

CREATE OR REPLACE FUNCTION pgrelay._retries(p_count integer) RETURNS integer LANGUAGE sql AS $$
    SELECT pgrelay._number('max_retries', p_count, 0, 100)
$$;

CREATE OR REPLACE FUNCTION pgrelay._limit(p_rows integer) RETURNS integer LANGUAGE sql AS $$
    SELECT pgrelay._number('limit', p_rows, 0, 2147483647)
$$;
