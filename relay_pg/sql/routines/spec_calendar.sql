-- The spec checker's part for calendar values, which the constructors use too.

-- Unlike string_to_array, gives empty text one empty item, which the caller then refuses.
CREATE OR REPLACE FUNCTION pgrelay._spec_items(p_text text, p_separator text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_text = '' THEN '{""}' ELSE string_to_array(p_text, p_separator) END
$$;

-- The seven fields of the composite's text. Capturing them with the pattern would take longer than
-- all the rest of the check.
CREATE OR REPLACE FUNCTION pgrelay._calendar_fields(p_spec text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    rest text := pgrelay._spec_rewrite('calendar', p_spec);
    size integer;
    fields text[];
BEGIN
    IF rest !~ pgrelay._spec_pattern('calendar') THEN
        PERFORM pgrelay._spec_refuse('spec', p_spec, 'calendar');
    END IF;
    rest := substr(rest, 2, length(rest) - 2) || ',';
    FOR n IN 1 .. 7 LOOP
        size := CASE left(rest, 1)
            WHEN '"' THEN strpos(substr(rest, 2), '"') + 1
            WHEN '{' THEN strpos(rest, '}')
            ELSE strpos(rest, ',') - 1 END;
        fields[n] := btrim(nullif(left(rest, size), ''), '"');
        rest := substr(rest, size + 2);
    END LOOP;
    RETURN fields;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_dow(p_text text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    field CONSTANT jsonb := pgrelay._grammar() -> 'fields' -> 'dow';
    item text;
BEGIN
    FOREACH item IN ARRAY pgrelay._spec_items(p_text, ',') LOOP
        CONTINUE WHEN pgrelay._grammar() -> 'dow_aliases' ? item;
        PERFORM pgrelay._spec_value(field, split_part(item, '-', 1), p_text);
        IF strpos(item, '-') > 0 THEN
            PERFORM pgrelay._spec_value(field, substr(item, strpos(item, '-') + 1), p_text);
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_numbers(p_name text, p_text text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    field CONSTANT jsonb := pgrelay._grammar() -> 'fields' -> p_name;
    items CONSTANT text := rtrim(ltrim(p_text, '{'), '}');
    whole CONSTANT text := '{' || items || '}';
    item text;
BEGIN
    FOREACH item IN ARRAY pgrelay._spec_items(items, ',') LOOP
        PERFORM pgrelay._spec_value(field, item, whole);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_times(p_text text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    item text;
    plain text[];
    parts integer[];
BEGIN
    FOREACH item IN ARRAY pgrelay._spec_items(p_text, ',') LOOP
        plain := regexp_match(item, pgrelay._spec_pattern('time'));
        parts := coalesce(plain, regexp_match(item, pgrelay._spec_pattern('time_with_seconds')));
        IF item = '' THEN
            PERFORM pgrelay._spec_refuse('times', p_text, 'no_time');
        ELSIF parts IS NULL THEN
            PERFORM pgrelay._spec_refuse('times', item, 'time');
        ELSIF parts[1] > 23 OR plain IS NULL THEN
            PERFORM pgrelay._spec_refuse(
                'times', item, CASE WHEN parts[1] > 23 THEN 'time' ELSE 'seconds' END,
                p_hint := to_char(parts[1] % 24, 'FM00:') || to_char(coalesce(parts[2], 0), 'FM00'));
        END IF;
    END LOOP;
END
$$;

-- Takes the seven fields as tidy, lower-case text, NULL where unset.
CREATE OR REPLACE FUNCTION pgrelay._check_calendar(p_fields text[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    given text[] := '{}';
    broken_rule text;
    item text;
BEGIN
    FOR n IN 1 .. 7 LOOP
        CONTINUE WHEN p_fields[n] IS NULL;
        given := given || (pgrelay._grammar() -> 'calendar_fields' ->> (n - 1));
    END LOOP;
    broken_rule := pgrelay._grammar_combinations() ->> array_to_string(given, ',');
    IF broken_rule IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = broken_rule;
    END IF;

    FOR n IN 1 .. 7 LOOP
        CONTINUE WHEN p_fields[n] IS NULL;
        CASE pgrelay._grammar() -> 'calendar_fields' ->> (n - 1)
        WHEN 'dow' THEN PERFORM pgrelay._check_dow(p_fields[n]);
        WHEN 'nth' THEN PERFORM pgrelay._check_numbers('nth', p_fields[n]);
        WHEN 'week_interval' THEN
            PERFORM pgrelay._spec_value(
                pgrelay._grammar() -> 'fields' -> 'week_interval', p_fields[n], p_fields[n]);
        WHEN 'anchor' THEN PERFORM pgrelay._check_instant('anchor', p_fields[n], 'date');
        WHEN 'dom' THEN PERFORM pgrelay._check_numbers('dom', p_fields[n]);
        WHEN 'times' THEN PERFORM pgrelay._check_times(p_fields[n]);
        WHEN 'day_times' THEN
            FOREACH item IN ARRAY pgrelay._spec_items(rtrim(p_fields[n], ';'), ';') LOOP
                IF cardinality(string_to_array(item, '=')) <> 2 THEN
                    PERFORM pgrelay._spec_refuse('day_times', item, 'group');
                END IF;
                PERFORM pgrelay._check_dow(split_part(item, '=', 1));
                PERFORM pgrelay._check_times(split_part(item, '=', 2));
            END LOOP;
        END CASE;
    END LOOP;
END
$$;
