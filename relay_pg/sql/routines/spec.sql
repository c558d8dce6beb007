-- The spec checker: the verdict and message of relay_schedule.parse, from the same grammar.
-- It computes no occurrence. The order of its checks is the library's, and tests hold it to that.

-- Checks one cron field. With p_want_days, returns the mask of the days that it picks.
CREATE OR REPLACE FUNCTION pgrelay._check_cron_field(p_name text, p_text text, p_want_days boolean)
RETURNS varbit LANGUAGE plpgsql STABLE AS $$
DECLARE
    field CONSTANT jsonb := pgrelay._grammar() -> 'fields' -> p_name;
    low CONSTANT integer := field -> 'low';
    period CONSTANT integer := field -> 'period';
    item text;
    span text;
    token text;
    step integer;
    first integer;
    last integer;
    tokens text[] := '{}';
    days varbit;
BEGIN
    IF p_text = '?' AND pgrelay._grammar() -> 'specials' ? p_name THEN
        p_text := '*';
    END IF;
    FOREACH item IN ARRAY string_to_array(p_text, ',') LOOP
        token := pgrelay._grammar() #>> ARRAY['specials', p_name, item];
        IF token IS NOT NULL THEN
            tokens := array_remove(tokens, token) || token;
            CONTINUE;
        END IF;
        span := split_part(item, '/', 1);
        IF span = '*' THEN
            first := low;
            last := field -> 'high';
        ELSE
            first := pgrelay._spec_value(field, split_part(span, '-', 1), p_text);
            last := CASE
                WHEN strpos(span, '-') > 0
                    THEN pgrelay._spec_value(field, substr(span, strpos(span, '-') + 1), p_text)
                WHEN span <> item THEN (field -> 'high')::integer
                ELSE first END;
        END IF;
        step := 1;
        IF span <> item THEN
            token := substr(item, length(span) + 2);
            step := CASE WHEN token ~ pgrelay._spec_pattern('step') THEN token::integer ELSE 0 END;
            IF step > period AND field ->> 'step_unit' <> '' THEN
                PERFORM pgrelay._spec_refuse(
                    p_name, item, 'large_step', ARRAY[period::text, step || ' ' || (field ->> 'step_unit')]);
            ELSIF step NOT BETWEEN 1 AND period THEN
                PERFORM pgrelay._spec_refuse(p_name, item, 'step', ARRAY[period::text]);
            END IF;
        END IF;
        CONTINUE WHEN NOT p_want_days;
        FOR n IN first .. last + period * (last < first)::integer BY step LOOP
            token := (n - low) % period + low;
            IF token <> ALL (tokens) THEN
                tokens := tokens || token;
            END IF;
        END LOOP;
    END LOOP;
    IF p_want_days THEN
        FOREACH token IN ARRAY tokens LOOP
            days := coalesce(days | pgrelay._spec_days(p_name, token), pgrelay._spec_days(p_name, token));
        END LOOP;
    END IF;
    RETURN days;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_days(p_field text, p_token text) RETURNS varbit
LANGUAGE sql IMMUTABLE AS $$
    SELECT (pgrelay._grammar_days() ->> (p_field || ' ' || p_token))::varbit
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_cron(p_text text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    words text[] := string_to_array(p_text, ' ');
    may_never_fire boolean;
    days varbit[];
BEGIN
    IF starts_with(p_text, '@') THEN
        IF p_text = '@reboot' THEN
            PERFORM pgrelay._spec_refuse('spec', p_text, 'reboot');
        ELSIF NOT pgrelay._grammar() -> 'macros' ? p_text THEN
            PERFORM pgrelay._spec_refuse('spec', p_text, 'macro', p_hint := pgrelay._spec_near_miss(
                p_text, ARRAY(SELECT jsonb_object_keys(pgrelay._grammar() -> 'macros'))));
        END IF;
        RETURN;
    END IF;
    IF cardinality(words) > 6 OR strpos(p_text, ', ') > 0 OR strpos(p_text, ' ,') > 0 THEN
        words := string_to_array(pgrelay._spec_rewrite('cron', p_text), ' ');
    END IF;
    IF cardinality(words) = 7 OR cardinality(words) = 6 AND words[6] ~ pgrelay._spec_pattern('year') THEN
        PERFORM pgrelay._spec_refuse('spec', p_text, 'year_field');
    ELSIF cardinality(words) = 5 THEN
        words := '*'::text || words;
    ELSIF cardinality(words) <> 6 THEN
        PERFORM pgrelay._spec_refuse('spec', p_text, 'field_count');
    END IF;

    -- Each weekday, even the fifth of its kind, falls in each month sooner or later.
    may_never_fire := words[4] NOT IN ('*', '?');
    FOR n IN 1 .. 6 LOOP
        CONTINUE WHEN words[n] = '*';
        days[n] := pgrelay._check_cron_field(
            pgrelay._grammar() -> 'cron_fields' ->> (n - 1), words[n], may_never_fire AND n >= 4);
    END LOOP;
    IF NOT may_never_fire THEN
        RETURN;
    ELSIF left(words[4], 1) = '*' OR left(words[6], 1) IN ('*', '?') THEN
        days[4] := days[4] & coalesce(days[6], days[4]);  -- a bare * leaves no mask: it picks all
    ELSE
        days[4] := days[4] | days[6];
    END IF;
    IF bit_count(days[4] & coalesce(days[5], days[4])) = 0 THEN
        PERFORM pgrelay._spec_refuse('spec', p_text, 'never');
    END IF;
END
$$;

-- Returns the length in seconds.
CREATE OR REPLACE FUNCTION pgrelay._check_length(p_text text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    terms CONSTANT text := pgrelay._spec_rewrite('interval', p_text);
    term text[];
    unit numeric;
    milliseconds numeric := 0;
BEGIN
    IF terms !~ pgrelay._spec_pattern('terms') THEN
        PERFORM pgrelay._spec_refuse('interval', p_text, message)
        FROM unnest('{bare_number,short_clock}'::text[]) AS message
        WHERE terms ~ pgrelay._spec_pattern(message);
        PERFORM pgrelay._spec_refuse('spec', p_text, 'no_form');
    END IF;
    FOR term IN SELECT regexp_matches(terms, pgrelay._spec_pattern('term'), 'g') LOOP
        unit := pgrelay._grammar() -> 'units' -> term[2];
        IF unit IS NULL THEN
            PERFORM pgrelay._spec_refuse('interval', term[2], 'unit', p_hint := pgrelay._spec_near_miss(
                term[2], ARRAY(SELECT jsonb_object_keys(pgrelay._grammar() -> 'units'))));
        ELSIF unit = 0 THEN
            PERFORM pgrelay._spec_refuse('interval', p_text, 'months');
        END IF;
        milliseconds := milliseconds + term[1]::numeric * unit;
    END LOOP;
    IF milliseconds % 1000 <> 0 THEN
        PERFORM pgrelay._spec_refuse('interval', p_text, 'fraction');
    ELSIF milliseconds NOT BETWEEN 1000 AND (pgrelay._grammar() -> 'max_interval_days')::numeric * 86400000 THEN
        PERFORM pgrelay._spec_refuse('interval', p_text, 'length');
    END IF;
    RETURN milliseconds / 1000;
END
$$;

-- Reads an anchor or an origin. Past p_pattern the text is ISO, which means the same under every
-- DateStyle, so the cast is left to say whether the month has such a day.
CREATE OR REPLACE FUNCTION pgrelay._check_instant(p_field text, p_text text, p_pattern text)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    instant timestamptz;
BEGIN
    IF p_text ~ pgrelay._spec_pattern(p_pattern) THEN
        BEGIN
            instant := p_text || CASE WHEN p_pattern = 'date' THEN ' 00:00+00' ELSE '' END;
        EXCEPTION WHEN datetime_field_overflow THEN
            NULL;
        END;
    END IF;
    IF instant IS NULL OR instant < '0001-01-01 00:00+00' OR instant >= '10000-01-01 00:00+00' THEN
        PERFORM pgrelay._spec_refuse(p_field, p_text, p_field);
    END IF;
    RETURN instant;
END
$$;

-- Raises 22023 on a bad spec or zone. Otherwise returns the zone's IANA spelling and, for an
-- interval, its length and any origin that the text names.
CREATE OR REPLACE FUNCTION pgrelay._check_spec(
    p_spec text, p_timezone text, OUT timezone text, OUT every_seconds bigint, OUT origin timestamptz
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    spec text COLLATE "C" := pgrelay._spec_tidy('spec', coalesce(p_spec, ''));
    named text COLLATE "C";
    split integer;
BEGIN
    timezone := CASE WHEN p_timezone IS NULL OR p_timezone = 'UTC' COLLATE "C"
        THEN 'UTC' ELSE pgrelay._spec_zone(p_timezone) END;
    IF strpos(spec, '=') > 0 AND lower(spec) ~ pgrelay._spec_pattern('zone_prefix') THEN
        spec := ltrim(substr(spec, strpos(spec, '=') + 1));
        named := pgrelay._spec_zone(split_part(spec, ' ', 1));
        IF p_timezone IS NOT NULL AND named <> timezone COLLATE "C" THEN
            PERFORM pgrelay._spec_refuse('timezone', timezone, 'two_zones', ARRAY[named]);
        END IF;
        timezone := named;
        spec := substr(spec, length(named) + 2);
    END IF;
    spec := lower(spec);

    IF spec = '' THEN
        PERFORM pgrelay._spec_refuse('spec', NULL, 'empty');
    ELSIF starts_with(spec, '(') THEN
        PERFORM pgrelay._check_calendar(pgrelay._calendar_fields(spec));
    ELSIF spec ~ pgrelay._spec_pattern('interval_form') THEN
        split := nullif(strpos(spec, ' from '), 0);
        every_seconds := pgrelay._check_length(coalesce(left(spec, split - 1), spec));
        IF split IS NOT NULL THEN
            origin := pgrelay._check_instant('origin', substr(spec, split + 6), 'origin');
        END IF;
    ELSE
        PERFORM pgrelay._check_cron(spec);
    END IF;
END
$$;
