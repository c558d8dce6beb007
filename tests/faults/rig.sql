-- Work whose effects can be counted, and which a test can hold at any stage.
-- A piece of work is named by its key, `lane/name`, with `#number` after it if it is one of many.

CREATE TABLE public.effect (
    id           uuid PRIMARY KEY,
    key          text NOT NULL,
    scheduled_at timestamptz,
    at           timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Work waits while its key is LIKE one of these. Unlike a lock, a row outlasts a restart.
CREATE TABLE public.gate (pattern text PRIMARY KEY);

-- Sequences, because they also count attempts that are rolled back.
CREATE SEQUENCE public.sql_overlaps;
CREATE SEQUENCE public.handler_overlaps;
CREATE SEQUENCE public.failures MINVALUE -1000 START 1;  -- Flaky work fails until this is positive.

CREATE FUNCTION public.park(p_key text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM public.gate WHERE p_key LIKE pattern) THEN
        PERFORM pg_advisory_lock_shared(1, hashtext(p_key));  -- Shows the test who is waiting.
        WHILE EXISTS (SELECT FROM public.gate WHERE p_key LIKE pattern) LOOP
            PERFORM pg_sleep(0.02);
        END LOOP;
        PERFORM pg_advisory_unlock_shared(1, hashtext(p_key));
    END IF;
END $$;

-- The effect comes first, so that work which is interrupted has something to lose or to double.
-- Keys that differ only in their number must not overlap, unless the name starts with `free`.
-- A name that ends in `~20` takes 20 ms. A handler passes p_call, to be safe in repeating the call.
CREATE PROCEDURE public.work(
    p_key text, p_commits boolean, p_scheduled_at timestamptz DEFAULT pgrelay.scheduled_at(),
    p_call uuid DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    guard integer := hashtext(split_part(p_key, '#', 1));
    alone boolean := p_key NOT LIKE '%/free%' AND pg_try_advisory_lock(2, guard);
    fails boolean := p_key LIKE '%#flaky%' AND nextval('public.failures') <= 0;
BEGIN
    IF NOT alone AND p_key NOT LIKE '%/free%' THEN
        PERFORM nextval(CASE WHEN p_call IS NULL THEN 'public.sql_overlaps' ELSE 'public.handler_overlaps' END);
    END IF;
    IF NOT fails THEN
        INSERT INTO public.effect VALUES (coalesce(p_call, gen_random_uuid()), p_key, p_scheduled_at)
        ON CONFLICT DO NOTHING;
    END IF;
    IF p_commits THEN
        COMMIT;
    END IF;
    PERFORM public.park(p_key), pg_sleep(substring(p_key FROM '~(\d+)')::int / 1000.0);
    IF alone THEN
        PERFORM pg_advisory_unlock(2, guard);
    END IF;
    IF fails THEN
        RAISE 'flaky';
    END IF;
END $$;

-- For triggers on the product's tables, which hold a Processor inside its own transaction.
CREATE FUNCTION public.trap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM public.park(TG_ARGV[0]);
    RETURN NULL;
END $$;

GRANT ALL ON ALL TABLES IN SCHEMA public TO pgrelay;
GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO pgrelay;

SELECT pgrelay.register('sql', 'CALL public.work($1, false)');
SELECT pgrelay.register('sync');
SELECT pgrelay.register('async');
