-- Channels and options.

-- Tell the Processors to look now. Only a hint: they look each second anyway.
-- With a track and a channel, it sends a worker straight to that line.
CREATE OR REPLACE FUNCTION pgrelay._wake(p_track pgrelay.track DEFAULT NULL, p_channel text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('pgrelay', concat_ws(' ', p_track, p_channel))
    FROM pgrelay.option WHERE name = 'notify_wakeups' AND value = 'on';
END $$;

-- A registered channel within the caller's scope.
CREATE OR REPLACE FUNCTION pgrelay._channel(p_channel text, p_scope text[], p_field text DEFAULT 'channel')
RETURNS pgrelay.channel LANGUAGE plpgsql STABLE AS $$
DECLARE
    channel pgrelay.channel;
BEGIN
    SELECT * INTO channel FROM pgrelay.channel c WHERE c.name = pgrelay._key(p_channel) COLLATE "C";
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format(
            '%s: %s is not registered. Check the name, or create it with pgrelay.register().',
            p_field, pgrelay._shown(p_channel));
    ELSIF NOT pgrelay._within(channel.name, p_scope) THEN
        PERFORM pgrelay._deny('use channel ' || pgrelay._shown(channel.name),
                              'The schema''s owner can allow it with pgrelay.grant_user().');
    END IF;
    RETURN channel;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._require_enabled(p_channel pgrelay.channel) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT p_channel.enabled THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'channel: %s is disabled. Turn it on with pgrelay.enable(%L).',
            pgrelay._shown(p_channel.name), p_channel.name);
    END IF;
    RETURN p_channel.name;
END $$;

-- A channel that the caller may send events to.
CREATE OR REPLACE FUNCTION pgrelay._event_channel(p_field text, p_channel text) RETURNS pgrelay.channel
LANGUAGE plpgsql STABLE AS $$
DECLARE
    channel pgrelay.channel := pgrelay._channel(p_channel, NULL, p_field);
BEGIN
    IF channel.lane = 'adhoc' THEN
        PERFORM pgrelay._refuse('%s: pg_relay_adhoc is reserved, and takes no events. '
                                'Submit SQL with pgrelay.run_sql() or pgrelay.schedule_job().', p_field);
    ELSIF NOT channel.public THEN
        channel := pgrelay._channel(p_channel, pgrelay._granted(true));
    END IF;
    RETURN channel;
END $$;

-- NULL leaves a setting as it is. An empty action or node removes it.
CREATE OR REPLACE FUNCTION pgrelay.update(
    p_channel text, p_action text DEFAULT NULL, max_retries integer DEFAULT NULL,
    concurrency_mode text DEFAULT NULL, timeout_seconds integer DEFAULT NULL, node text DEFAULT NULL,
    public boolean DEFAULT NULL, keep_log boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    channel pgrelay.channel;
BEGIN
    PERFORM pgrelay._require_full_grant('define channels');
    channel := pgrelay._channel(p_channel, NULL);
    IF channel.lane = 'adhoc' AND (p_action IS NOT NULL OR public) THEN
        PERFORM pgrelay._refuse('channel: pg_relay_adhoc is reserved: it cannot be given an action '
                                'or made public. Register a channel of your own.');
    END IF;
    UPDATE pgrelay.channel c SET
        action = pgrelay._trimmed(coalesce(pgrelay._bounded('action', p_action), c.action)),
        max_retries = coalesce(pgrelay._retries(max_retries), c.max_retries),
        concurrency_mode = coalesce(
            pgrelay._choice('concurrency_mode', concurrency_mode, '{parallel,channel}'), c.concurrency_mode),
        timeout_seconds = CASE timeout_seconds WHEN 0 THEN 0
                          ELSE coalesce(pgrelay._timeout(timeout_seconds), c.timeout_seconds) END,
        node = pgrelay._key(coalesce(node, c.node)),
        public = coalesce(public, c.public),
        keep_log = coalesce(keep_log, c.keep_log)
    WHERE c.name = channel.name;
    PERFORM pgrelay._wake();
END $$;

CREATE OR REPLACE FUNCTION pgrelay.register(
    p_channel text, p_action text DEFAULT NULL, max_retries integer DEFAULT NULL,
    concurrency_mode text DEFAULT NULL, timeout_seconds integer DEFAULT NULL, node text DEFAULT NULL,
    public boolean DEFAULT NULL, keep_log boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._require_full_grant('define channels');
    INSERT INTO pgrelay.channel (name) VALUES (pgrelay._key(pgrelay._name('channel', p_channel)))
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format(
            'channel: %s is already registered. Change it with pgrelay.update().', pgrelay._shown(p_channel));
    END IF;
    PERFORM pgrelay.update(p_channel, p_action, max_retries, concurrency_mode, timeout_seconds, node,
                           coalesce(public, pgrelay._trimmed(p_action) IS NOT NULL), keep_log);
END $$;

CREATE OR REPLACE FUNCTION pgrelay.unregister(p_channel text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone pgrelay.channel;
    user_name text;
BEGIN
    PERFORM pgrelay._require_full_grant('define channels');
    gone := pgrelay._channel(p_channel, NULL);
    IF gone.lane = 'adhoc' THEN
        PERFORM pgrelay._refuse('channel: pg_relay_adhoc is reserved and cannot be unregistered. '
                                'To suspend its jobs, use pgrelay.disable().');
    END IF;
    -- Deleting first waits for any schedule_job() that is adding a job to the channel.
    DELETE FROM pgrelay.channel WHERE name = gone.name;
    SELECT name INTO user_name FROM pgrelay.queue
    WHERE state = 'live' AND gone.name IN (channel, on_failure) LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'channel: %s is used by job %s. Unschedule its jobs first, or disable the channel.',
            pgrelay._shown(gone.name), pgrelay._shown(user_name));
    END IF;
    PERFORM pgrelay._withdraw(
        ARRAY(SELECT id FROM pgrelay.run WHERE channel = gone.name AND token IS NULL FOR UPDATE SKIP LOCKED),
        'cancelled', 'Its channel was unregistered.');
    -- A later channel of the same name starts with no grants.
    UPDATE pgrelay.access SET channels = array_remove(channels, gone.name) WHERE gone.name = ANY (channels);
    DELETE FROM pgrelay.access WHERE channels = '{}';
END $$;

CREATE OR REPLACE FUNCTION pgrelay._set_enabled(p_channel text, p_enabled boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    target pgrelay.channel := pgrelay._channel(p_channel, pgrelay._scope(true));
BEGIN
    UPDATE pgrelay.channel SET enabled = p_enabled WHERE name = target.name;
    PERFORM pgrelay._wake();
END $$;

CREATE OR REPLACE FUNCTION pgrelay.enable(p_channel text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._set_enabled(p_channel, true)
$$;

CREATE OR REPLACE FUNCTION pgrelay.disable(p_channel text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._set_enabled(p_channel, false)
$$;

CREATE OR REPLACE FUNCTION pgrelay.set_option(p_name text, p_value text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    option_name text;
    setting text := pgrelay._key(p_value);
BEGIN
    PERFORM pgrelay._require_full_grant('set options');
    option_name := pgrelay._choice('option', coalesce(p_name, ''), ARRAY(SELECT name FROM pgrelay.option ORDER BY 1));
    IF option_name = 'notify_wakeups' THEN
        setting := CASE WHEN pgrelay._choice(option_name, coalesce(setting, ''), '{on,off,true,false,yes,no,1,0}')::boolean
                        THEN 'on' ELSE 'off' END;
    ELSIF option_name = 'log_retention_hours' AND coalesce(setting, 'off') = 'off' THEN
        setting := NULL;
    ELSIF setting ~ '^-?[0-9]{1,18}$' THEN
        setting := pgrelay._number(option_name, setting::bigint, 1,
                                   CASE option_name WHEN 'exec_max_detached' THEN 1000 ELSE 876000 END);
    ELSE
        PERFORM pgrelay._refuse('%s: %s is not a whole number. Pass one, such as ''10''.',
                                option_name, pgrelay._shown(p_value));
    END IF;
    UPDATE pgrelay.option SET value = setting WHERE name = option_name;
    PERFORM pgrelay._wake();
END $$;

CREATE OR REPLACE FUNCTION pgrelay.list_options() RETURNS TABLE (name text, value text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._scope(false);
    SELECT o.name, o.value FROM pgrelay.option o ORDER BY 1;
$$;
