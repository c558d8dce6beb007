-- If a new minute began before the commit, both sides would fire it.
DO $$
BEGIN
    IF extract(epoch FROM clock_timestamp()) > current_setting('pgrelay.cutover_by')::numeric THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'The cutover came too close to the next minute. Nothing was changed. Try again.';
    END IF;
END $$;
