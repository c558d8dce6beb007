SELECT pgrelay.notify(%(channel)s, payload, %(run_at)s, %(expire_at)s)::text
FROM unnest(%(payloads)s::text[]) payload
