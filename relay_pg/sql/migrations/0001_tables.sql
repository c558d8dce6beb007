-- The seven fields of a calendar schedule.
CREATE TYPE pgrelay.schedule AS (
    dow           text,
    nth           smallint[],
    week_interval smallint,
    anchor        date,
    dom           smallint[],
    times         text,
    day_times     text
);

CREATE TABLE pgrelay.installation (
    system_id bigint NOT NULL,
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);
INSERT INTO pgrelay.installation VALUES (1 + floor(random() * 2 ^ 52));

CREATE TABLE pgrelay.option (
    name  text PRIMARY KEY,
    value text
);
INSERT INTO pgrelay.option
VALUES ('exec_max_detached', '5'), ('log_retention_hours', NULL), ('notify_wakeups', 'on');

-- Who may manage or read what. Routines check this as well as their ACL, which a restore can lose.
CREATE TABLE pgrelay.access (
    role_name name PRIMARY KEY,
    manages   boolean NOT NULL,
    channels  text[]  -- NULL: every channel
);

CREATE TABLE pgrelay.channel (
    name             text COLLATE "C" PRIMARY KEY,
    action           text,
    lane             text NOT NULL GENERATED ALWAYS AS (
        CASE WHEN name = 'pg_relay_adhoc' THEN 'adhoc'
             WHEN action IS NULL THEN 'handler'
             ELSE 'action' END
    ) STORED,
    enabled          boolean NOT NULL DEFAULT true,
    max_retries      integer NOT NULL DEFAULT 0,
    concurrency_mode text NOT NULL DEFAULT 'parallel',
    timeout_seconds  integer NOT NULL DEFAULT 300,  -- 0: no limit
    node             text,
    public           boolean NOT NULL DEFAULT false,
    keep_log         boolean NOT NULL DEFAULT false,  -- purging by age spares its log rows
    created_at       timestamptz NOT NULL DEFAULT now()
);
INSERT INTO pgrelay.channel (name) VALUES ('pg_relay_adhoc');

-- Jobs, one-shots and runs share one sequence, so an id names one thing.
CREATE SEQUENCE pgrelay.id_seq;

-- One row for the whole life of a job, or of a run_sql() one-shot, which has no name.
CREATE TABLE pgrelay.queue (
    id                bigint PRIMARY KEY DEFAULT nextval('pgrelay.id_seq'),
    -- Rises with every change, so that a Processor cannot fire from a stale reading.
    version           bigint NOT NULL DEFAULT 1,
    created_at        timestamptz NOT NULL DEFAULT clock_timestamp(),

    -- The job's clock. Only a Processor computes an occurrence; SQL says where to count from.
    --   next_run_at  count_from
    --   NULL         a moment    awaiting a Processor
    --   a moment     a moment    p_first_run_at, then the occurrences after both
    --   a moment     NULL        in its rhythm
    next_run_at       timestamptz,
    count_from        timestamptz,
    due_at            timestamptz,  -- when to fire, jitter included; NULL until a Processor says
    origin            timestamptz,  -- an instant on an interval's grid
    last_scheduled_at timestamptz,
    first_fired_at    timestamptz,  -- the last p_first_run_at that has fired
    paused_at         timestamptz,
    expire_at         timestamptz,
    finished_at       timestamptz,
    every_seconds     bigint,

    timeout_seconds   integer,
    max_retries       integer,
    keep_last         integer,
    jitter_seconds    integer,
    jitter_ms         integer NOT NULL DEFAULT 0,
    schema_version    integer,
    detached          boolean NOT NULL DEFAULT false,
    state             text NOT NULL DEFAULT 'live',  -- then done, cancelled or expired
    name              text,
    name_key          text COLLATE "C",
    channel           text COLLATE "C" NOT NULL,
    schedule          text,
    timezone          text,
    overlap           text,
    missed            text,
    run_as            text,
    on_failure        text,
    source            text,
    unreadable        text,   -- why some Processor could not read the spec
    earlier           jsonb,  -- clocks replaced while they may still have owed occurrences
    metadata          jsonb NOT NULL DEFAULT '{}',
    payload           text
);
CREATE UNIQUE INDEX queue_name ON pgrelay.queue (name_key) WHERE state = 'live';
CREATE INDEX queue_due ON pgrelay.queue (channel, due_at) WHERE state = 'live' AND due_at IS NOT NULL;
CREATE INDEX queue_unplanned ON pgrelay.queue (id)
    WHERE state = 'live' AND due_at IS NULL AND paused_at IS NULL AND name IS NOT NULL;
CREATE INDEX queue_paused ON pgrelay.queue (name_key) WHERE state = 'live' AND paused_at IS NOT NULL;
CREATE INDEX queue_expiring ON pgrelay.queue (expire_at) WHERE state = 'live' AND expire_at IS NOT NULL;
CREATE INDEX queue_unreadable ON pgrelay.queue (id) WHERE state = 'live' AND unreadable IS NOT NULL;
CREATE INDEX queue_finished ON pgrelay.queue (finished_at) WHERE finished_at IS NOT NULL;

-- A job's counters, apart from its row: a user's open transaction may hold that one.
CREATE TABLE pgrelay.tally (
    job_id        bigint PRIMARY KEY,
    run_count     bigint NOT NULL DEFAULT 0,
    success_count bigint NOT NULL DEFAULT 0,
    first_run_at  timestamptz,
    last_run_at   timestamptz,
    failing       boolean NOT NULL DEFAULT false,
    last_outcome  text
) WITH (fillfactor = 70);
CREATE INDEX tally_failing ON pgrelay.tally (job_id) WHERE failing;

-- Names of purged jobs, for as long as they have history.
CREATE TABLE pgrelay.former_job (
    id       bigint PRIMARY KEY,
    name_key text COLLATE "C" NOT NULL,
    channel  text COLLATE "C" NOT NULL
);
CREATE INDEX former_job_name ON pgrelay.former_job (name_key);

-- How many artifacts each channel has ever made. Apart from its row, for the same reason as tally.
CREATE TABLE pgrelay.artifact_tally (
    channel text COLLATE "C" PRIMARY KEY,
    made    bigint NOT NULL
);

-- Each channel has one line of waiting runs per track, and the lines take turns.
CREATE TYPE pgrelay.track AS ENUM (
    'job',        -- occurrences and manual runs
    'event',      -- from notify()
    'single',     -- claimed one at a time: run_sql(), and runs that were in a crash
    'detached',   -- claimed one at a time, and run beside the workers
    'quarantine'  -- in two crashes: a Processor runs one of these at a time
);

-- Work that is waiting or running. The row goes when the log row comes.
CREATE TABLE pgrelay.run (
    id           bigint PRIMARY KEY DEFAULT nextval('pgrelay.id_seq'),
    job_id       bigint,
    run_at       timestamptz NOT NULL,  -- its place in line; it starts no sooner
    scheduled_at timestamptz NOT NULL,
    due_at       timestamptz,           -- what lateness counts from, if not scheduled_at
    expire_at    timestamptz,
    claimed_at   timestamptz,
    token        uuid,                  -- the claim: a secret of the worker that holds it
    backend_pid  integer,
    track        pgrelay.track NOT NULL,
    attempt      integer NOT NULL DEFAULT 1,
    failures     smallint NOT NULL DEFAULT 0,
    crashes      smallint NOT NULL DEFAULT 0,
    manual       boolean NOT NULL DEFAULT false,
    yields       boolean NOT NULL DEFAULT false,  -- until it starts, a newer occurrence replaces it
    prunes       boolean NOT NULL DEFAULT false,  -- its job has keep_last
    channel      text COLLATE "C" NOT NULL,
    job          text,                  -- its job's name, for the log
    processor    text,
    progress     text,
    payload      text                   -- an event's; other runs read their job's as they start
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    vacuum_truncate = false  -- truncating takes a lock that would stall every claim
);
CREATE INDEX run_waiting ON pgrelay.run (channel, track, run_at, id) WHERE token IS NULL;
CREATE INDEX run_claimed ON pgrelay.run (channel, token) WHERE token IS NOT NULL;
CREATE INDEX run_job ON pgrelay.run (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX run_retrying ON pgrelay.run (job_id) WHERE failures > 0 AND job_id IS NOT NULL;
CREATE INDEX run_expiring ON pgrelay.run (expire_at) WHERE token IS NULL AND expire_at IS NOT NULL;

-- What a claim tells a worker about each run.
CREATE TYPE pgrelay.claimed AS (
    id              bigint,
    payload         text,
    scheduled_at    text,  -- ISO, in UTC
    attempt         integer,
    timeout_seconds integer,
    late_seconds    double precision,
    job_id          bigint,
    job             text,
    manual          boolean,
    run_as          text,
    metadata        jsonb,
    schema_version  integer,
    place           tid
);

-- stop_run() leaves its request here, since locking a running run would hold up its completion.
CREATE TABLE pgrelay.stop_request (run_id bigint NOT NULL);

CREATE TABLE pgrelay.log (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue_id     bigint NOT NULL,
    run_id       bigint,
    scheduled_at timestamptz,
    due_at       timestamptz,  -- scheduled_at plus jitter; for a manual run, when it was asked for
    started_at   timestamptz,
    finished_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    attempt      integer,
    manual       boolean NOT NULL DEFAULT false,
    artifact     boolean NOT NULL DEFAULT false,  -- result names something kept outside the database
    channel      text COLLATE "C" NOT NULL,
    outcome      text NOT NULL,
    job          text,
    processor    text,
    error        text,
    sqlstate     text,
    result       jsonb,
    payload      text  -- of an event or one-shot that did not succeed, so that it can be sent again
);
CREATE INDEX log_queue ON pgrelay.log (queue_id, id);
CREATE INDEX log_finished ON pgrelay.log (finished_at);

-- Artifacts of pruned runs, until a Processor that has the channel's handler has deleted them.
CREATE TABLE pgrelay.discard (
    log_id  bigint PRIMARY KEY,
    channel text COLLATE "C" NOT NULL,
    result  jsonb,
    error   text
);

CREATE TABLE pgrelay.processor (
    id           text PRIMARY KEY,
    state        text NOT NULL DEFAULT 'running',  -- then draining, or lost
    host         text NOT NULL,
    pid          integer NOT NULL,
    node         text,
    workers      integer NOT NULL,
    handlers     text[] NOT NULL,
    version      text NOT NULL,
    backend_pid  integer NOT NULL,
    started_at   timestamptz NOT NULL,
    heartbeat_at timestamptz NOT NULL,
    outage_at    timestamptz,  -- when it last came back after losing the database
    key_hash     bytea NOT NULL
) WITH (fillfactor = 50);

-- Every session of every Processor. Unlogged, so it is empty after a crash or a promotion.
CREATE UNLOGGED TABLE pgrelay.backend (
    processor     text NOT NULL,
    pid           integer NOT NULL,
    backend_start timestamptz NOT NULL
);

-- A VACUUM or ANALYZE makes every session plan its statements again, and the next run pays for that.
-- By default, one job a second would be enough to cause it each minute.
DO $$
DECLARE
    busy text;
BEGIN
    FOREACH busy IN ARRAY '{queue, tally, run, log, processor}'::text[] LOOP
        EXECUTE format('ALTER TABLE pgrelay.%I SET (autovacuum_vacuum_threshold = 2000, '
                       'autovacuum_analyze_threshold = 2000)', busy);
    END LOOP;
END $$;

-- No plan depends on these, and they are most of the work of an ANALYZE.
ALTER TABLE pgrelay.queue
    ALTER name SET STATISTICS 0, ALTER schedule SET STATISTICS 0, ALTER earlier SET STATISTICS 0,
    ALTER metadata SET STATISTICS 0, ALTER payload SET STATISTICS 0;
ALTER TABLE pgrelay.run ALTER payload SET STATISTICS 0;
ALTER TABLE pgrelay.log ALTER error SET STATISTICS 0, ALTER result SET STATISTICS 0, ALTER payload SET STATISTICS 0;
