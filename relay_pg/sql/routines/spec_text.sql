-- What the spec checker needs of text: tidying, looking words up, and wording a refusal.
-- Each mirrors its namesake in relay_schedule, and takes its words and patterns from
-- pgrelay._grammar(), which the installer generates from that library.

CREATE OR REPLACE FUNCTION pgrelay._spec_pattern(p_name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrelay._grammar() -> 'patterns' ->> p_name
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_refuse(
    p_field text, p_value text, p_message text, p_details text[] DEFAULT '{}', p_hint text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    longest CONSTANT integer := pgrelay._grammar() -> 'max_quoted_length';
    messages CONSTANT jsonb := pgrelay._grammar() -> 'messages';
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = concat(
        p_field, ': ',
        '''' || left(p_value, longest) || CASE WHEN length(p_value) > longest THEN '...'' ' ELSE ''' ' END,
        format(messages ->> p_message, VARIADIC p_details),
        CASE WHEN p_hint IS NOT NULL THEN format(messages ->> 'near_miss', p_hint) END);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_slips(p_word text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_agg(overlay(p_word PLACING '' FROM place FOR 1))
    FROM generate_series(1, length(p_word) + 1) AS place
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_near_miss(p_word text, p_known text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    word CONSTANT text := replace(lower(p_word COLLATE "C"), ' ', '_');
    slips text[];
BEGIN
    IF length(word) NOT BETWEEN 3 AND (pgrelay._grammar() -> 'max_quoted_length')::integer THEN
        RETURN NULL;
    END IF;
    slips := pgrelay._spec_slips(word);
    RETURN (
        SELECT name
        FROM unnest(p_known) AS name, lower(name COLLATE "C") AS whole, split_part(whole, '/', -1) AS part
        WHERE starts_with(part, word)
           OR length(part) >= 3 AND (
               abs(length(whole) - length(word)) <= 1 AND slips && pgrelay._spec_slips(whole)
               OR abs(length(part) - length(word)) <= 1 AND slips && pgrelay._spec_slips(part))
        ORDER BY part = word DESC, starts_with(part, word) DESC, name COLLATE "C"
        LIMIT 1);
END
$$;

-- Printable ASCII with single spaces, so that nothing after this depends on locale or encoding.
CREATE OR REPLACE FUNCTION pgrelay._spec_tidy(p_field text, p_text text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tidy text COLLATE "C" := p_text;
BEGIN
    IF length(tidy) > (pgrelay._grammar() -> 'max_spec_length')::integer THEN
        PERFORM pgrelay._spec_refuse(p_field, NULL, 'too_long');
    END IF;
    tidy := btrim(regexp_replace(tidy, pgrelay._spec_pattern('spaces'), ' ', 'g'));
    IF tidy ~ pgrelay._spec_pattern('not_plain') THEN
        tidy := nullif(regexp_replace(tidy, pgrelay._spec_pattern('not_plain'), ''), '');
        PERFORM pgrelay._spec_refuse(
            p_field, tidy, CASE WHEN tidy IS NULL THEN 'starts_not_plain' ELSE 'not_plain' END);
    END IF;
    RETURN tidy;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_rewrite(p_name text, p_text text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    steps CONSTANT jsonb := pgrelay._grammar() -> 'rewrites' -> p_name;
BEGIN
    FOR n IN 0 .. jsonb_array_length(steps) - 1 LOOP
        p_text := regexp_replace(p_text, steps -> n ->> 0, steps -> n ->> 1, 'g');
    END LOOP;
    RETURN p_text;
END
$$;

-- The value of one word in the text p_whole of a field.
CREATE OR REPLACE FUNCTION pgrelay._spec_value(p_field jsonb, p_word text, p_whole text)
RETURNS integer LANGUAGE plpgsql STABLE AS $$
DECLARE
    value CONSTANT integer := p_field -> 'values' -> p_word;
BEGIN
    IF value IS NOT NULL THEN
        RETURN value;
    ELSIF p_word = '' THEN
        PERFORM pgrelay._spec_refuse(p_field ->> 'name', p_whole, 'missing', ARRAY[p_field ->> 'help']);
    END IF;
    PERFORM pgrelay._spec_refuse(
        p_field ->> 'name', p_word, 'value', ARRAY[p_field ->> 'help'],
        pgrelay._spec_near_miss(p_word, ARRAY(SELECT jsonb_array_elements_text(p_field -> 'words'))));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._spec_zone(p_name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    written CONSTANT text COLLATE "C" := pgrelay._spec_tidy('timezone', p_name);
    known CONSTANT text := pgrelay._grammar_zones() ->> lower(written);
BEGIN
    IF known IS NOT NULL THEN
        RETURN known;
    ELSIF lower(written) ~ pgrelay._spec_pattern('offset') THEN
        PERFORM pgrelay._spec_refuse('timezone', written, 'zone_offset');
    END IF;
    PERFORM pgrelay._spec_refuse('timezone', written, 'zone', p_hint := pgrelay._spec_near_miss(
        written, ARRAY(SELECT value FROM jsonb_each_text(pgrelay._grammar_zones()))));
END
$$;
