-- The constructors of pgrelay.schedule, and its cast to text. Anyone may call them; they are
-- definer functions only so that they can reach the private checker.

-- Checks the fields as text first, so that 70000 gets the library's message and not smallint's.
CREATE OR REPLACE FUNCTION pgrelay._new_schedule(
    p_dow text DEFAULT NULL,
    p_nth text DEFAULT NULL,
    p_week_interval text DEFAULT NULL,
    p_anchor date DEFAULT NULL,
    p_dom text DEFAULT NULL,
    p_times text DEFAULT NULL,
    p_day_times text DEFAULT NULL
) RETURNS pgrelay.schedule LANGUAGE plpgsql STABLE AS $$
DECLARE
    fields text[] COLLATE "C" := ARRAY[
        p_dow, p_nth, p_week_interval, to_jsonb(p_anchor) #>> '{}', p_dom, p_times, p_day_times];
    checked text[] COLLATE "C";
BEGIN
    FOR n IN 1 .. 7 LOOP
        fields[n] := pgrelay._spec_tidy(pgrelay._grammar() -> 'calendar_fields' ->> (n - 1), fields[n]);
        checked[n] := pgrelay._spec_rewrite('calendar', lower(fields[n]));
    END LOOP;
    PERFORM pgrelay._check_calendar(checked);
    RETURN ROW(
        fields[1],
        string_to_array(btrim(checked[2], '{}'), ',')::smallint[], p_week_interval::smallint, p_anchor,
        string_to_array(btrim(checked[5], '{}'), ',')::smallint[],
        fields[6], fields[7]);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.on_dow(p_dow text, p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._new_schedule(p_dow := p_dow, p_times := p_times)
$$;

-- Here and below, a NULL for the field that makes the mode is passed on as an empty value, which is
-- refused. Left NULL, it would quietly make a schedule of another mode.
-- A list may be given as '{2,-1}', as ARRAY[2, -1] or as one number.
CREATE OR REPLACE FUNCTION pgrelay.nth_dow(p_dow text, p_times text, p_nth text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._new_schedule(p_dow := p_dow, p_times := p_times, p_nth := coalesce(p_nth, ''))
$$;

CREATE OR REPLACE FUNCTION pgrelay.nth_dow(p_dow text, p_times text, p_nth integer[])
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.nth_dow(p_dow, p_times, array_to_string(p_nth, ',', 'null'))
$$;

CREATE OR REPLACE FUNCTION pgrelay.nth_dow(p_dow text, p_times text, p_nth integer)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.nth_dow(p_dow, p_times, p_nth::text)
$$;

CREATE OR REPLACE FUNCTION pgrelay.every_n_weeks(
    p_dow text, p_times text, p_week_interval integer, p_anchor date DEFAULT NULL
)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._new_schedule(
        p_dow := p_dow, p_times := p_times,
        p_week_interval := coalesce(p_week_interval::text, ''), p_anchor := p_anchor)
$$;

CREATE OR REPLACE FUNCTION pgrelay.on_dom(p_dom text, p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._new_schedule(p_dom := coalesce(p_dom, ''), p_times := p_times)
$$;

CREATE OR REPLACE FUNCTION pgrelay.on_dom(p_dom integer[], p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.on_dom(array_to_string(p_dom, ',', 'null'), p_times)
$$;

CREATE OR REPLACE FUNCTION pgrelay.on_dom(p_dom integer, p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.on_dom(p_dom::text, p_times)
$$;

CREATE OR REPLACE FUNCTION pgrelay.month_start(p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.on_dom(1, p_times)
$$;

CREATE OR REPLACE FUNCTION pgrelay.month_end(p_times text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.on_dom(-1, p_times)
$$;

CREATE OR REPLACE FUNCTION pgrelay.day_times(p_text text)
RETURNS pgrelay.schedule LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._new_schedule(p_day_times := coalesce(p_text, ''))
$$;

-- PostgreSQL's own text for the composite prints the anchor in the caller's DateStyle, and
-- 02/03/2026 could be either of two days.
CREATE OR REPLACE FUNCTION pgrelay.schedule_text(p_schedule pgrelay.schedule)
RETURNS text LANGUAGE sql IMMUTABLE STRICT SET DateStyle = 'ISO' SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s', p_schedule)
$$;

-- A cast belongs to no schema, so a dump of this schema alone leaves it out.
DO $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_cast WHERE castsource = 'pgrelay.schedule'::regtype AND casttarget = 'text'::regtype
    ) THEN
        CREATE CAST (pgrelay.schedule AS text)
            WITH FUNCTION pgrelay.schedule_text(pgrelay.schedule) AS ASSIGNMENT;
    END IF;
END
$$;
