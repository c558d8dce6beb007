-- The channels that relay_pg.channels serves. A row that exists keeps the settings it was given.
INSERT INTO pgrelay.channel (name, timeout_seconds, max_retries, keep_log)
VALUES ('pg_relay.backup', 0, 0, true), ('pg_relay.email', 300, 8, false), ('pg_relay.health', 60, 0, false)
ON CONFLICT DO NOTHING;

-- Backups are a few rows in a log of millions. IF NOT EXISTS would lock the log at every migrate.
DO $$
BEGIN
    IF to_regclass('pgrelay.log_backups') IS NULL THEN
        CREATE INDEX log_backups ON pgrelay.log (id) WHERE channel = 'pg_relay.backup';
    END IF;
END $$;
