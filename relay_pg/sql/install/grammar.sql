CREATE OR REPLACE FUNCTION pgrelay.{name}() RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS $grammar$ SELECT $json$ {data}$json$::jsonb $grammar$;
