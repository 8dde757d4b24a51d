-- Strings are bytea, because text rejects NUL and lone surrogates. Times are
-- milliseconds since the epoch in float8, as in the files.

CREATE TABLE eventjournal.journals (
    id   bigint PRIMARY KEY, -- random, so that no other database's journal has it
    name text NOT NULL UNIQUE
);

CREATE SEQUENCE eventjournal.append_order;

CREATE TABLE eventjournal.records (
    journal         bigint NOT NULL,
    seq             bigint NOT NULL,
    id              bytea NOT NULL,
    idempotency_key bytea NOT NULL,
    type            bytea NOT NULL,
    partition_key   bytea NOT NULL,
    channel         bytea,
    occurred_at     float8 NOT NULL,
    envelope        bytea NOT NULL,
    extra           bytea NOT NULL,

    state           text COLLATE "C" NOT NULL,
    attempts        bigint NOT NULL,
    token           bigint NOT NULL,
    next_attempt_at float8 NOT NULL,
    lease_until     float8,
    completed_at    float8,
    owner           bytea,
    last_error      bytea,

    -- The rest is derived, for the indexes. Each key includes the journal, and is
    -- short whatever the length of the strings that it stands for.
    id_key      bytea PRIMARY KEY,
    dedupe_key  bytea NOT NULL,
    dedupe_rank bigint NOT NULL, -- 0 unless imported: a file may hold a key twice
    lane        bytea,           -- the channel
    type_lane   bytea,           -- the channel and type
    scope_lane  bytea,           -- the channel and the id up to its second colon
    line        bytea,           -- the channel and partition
    due_at      float8 NOT NULL,
    place       smallint NOT NULL, -- 0 ready, 1 behind a holder, 2 asleep until due_at, 3 finished
    standing    smallint,          -- in its line: 0 waiting, 1 processing, 2 scheduled
    line_at     float8 NOT NULL,   -- due_at while scheduled, else occurred_at
    holds       boolean NOT NULL DEFAULT false -- records of its line may be behind it
) WITH (
    -- Claims step over dead index entries until a vacuum, so that must not wait for
    -- a share of all the rows that are kept.
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);

-- A query can use a partial index below only if it names that index's key, so no
-- statistics can make the planner take the wrong one.
CREATE UNIQUE INDEX records_dedupe ON eventjournal.records (dedupe_key, dedupe_rank);
CREATE INDEX records_appended ON eventjournal.records (journal, seq);
CREATE INDEX records_by_state ON eventjournal.records (journal, state, occurred_at, seq) INCLUDE (lane);
CREATE INDEX records_ready ON eventjournal.records (lane, place, occurred_at, seq)
    WHERE place < 2 AND lane IS NOT NULL;
CREATE INDEX records_ready_by_type ON eventjournal.records (type_lane, place, occurred_at, seq)
    WHERE place < 2 AND type_lane IS NOT NULL;
CREATE INDEX records_ready_by_scope ON eventjournal.records (scope_lane, place, occurred_at, seq)
    WHERE place < 2 AND scope_lane IS NOT NULL;
CREATE INDEX records_asleep ON eventjournal.records (lane, due_at)
    WHERE place = 2 AND lane IS NOT NULL;
CREATE INDEX records_finished ON eventjournal.records (lane, state, completed_at)
    WHERE place = 3 AND lane IS NOT NULL;
CREATE INDEX records_in_line ON eventjournal.records (line, standing, line_at, seq)
    WHERE standing IS NOT NULL AND line IS NOT NULL;

-- A record that stops holding its line makes the first one behind it ready, and
-- leaves the others to that one.
CREATE FUNCTION eventjournal.hand_on() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    successor bytea;
BEGIN
    SELECT id_key INTO successor FROM eventjournal.records
    WHERE line = OLD.line AND standing = 0 AND (line_at, seq) > (OLD.occurred_at, OLD.seq) AND place = 1
    ORDER BY line_at, seq LIMIT 1 FOR UPDATE;
    IF FOUND THEN
        UPDATE eventjournal.records SET place = 0, holds = true WHERE id_key = successor;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER hand_on_update AFTER UPDATE ON eventjournal.records
    FOR EACH ROW WHEN (OLD.holds AND NOT NEW.holds) EXECUTE FUNCTION eventjournal.hand_on();
CREATE TRIGGER hand_on_delete AFTER DELETE ON eventjournal.records
    FOR EACH ROW WHEN (OLD.holds) EXECUTE FUNCTION eventjournal.hand_on();

-- Stops a transaction short of the COMMIT that was sent along with its checks.
CREATE FUNCTION eventjournal.conflict() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE serialization_failure USING MESSAGE = 'eventjournal: another transaction came first; this one will run again';
END
$$;

CREATE TABLE eventjournal.sidecars (
    journal  bigint NOT NULL,
    name     bytea NOT NULL,
    json     bytea,            -- a plain value; NULL for a set of tables
    tables   bytea[] NOT NULL, -- their names, in order
    extra    bytea NOT NULL,
    name_key bytea PRIMARY KEY
);

CREATE INDEX sidecars_by_journal ON eventjournal.sidecars (journal);

CREATE TABLE eventjournal.sidecar_rows (
    journal    bigint NOT NULL,
    sidecar    bytea NOT NULL,
    table_name bytea NOT NULL,
    seq        bigint NOT NULL,
    id         bytea NOT NULL,
    value      bytea NOT NULL,
    version    bigint NOT NULL,
    due        float8,
    done       float8,
    chat       bytea NOT NULL,
    created_at float8 NOT NULL,
    id_key     bytea PRIMARY KEY,
    table_key  bytea NOT NULL,
    open_key   bytea, -- table_key, while the row has a due
    chat_key   bytea  -- the table and chat, likewise
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on,
    vacuum_truncate = off
);

CREATE INDEX sidecar_rows_added ON eventjournal.sidecar_rows (table_key, seq);
CREATE INDEX sidecar_rows_open ON eventjournal.sidecar_rows (open_key, created_at, seq, due) WHERE open_key IS NOT NULL;
CREATE INDEX sidecar_rows_by_chat ON eventjournal.sidecar_rows (chat_key, created_at, seq) WHERE chat_key IS NOT NULL;
CREATE INDEX sidecar_rows_done ON eventjournal.sidecar_rows (table_key, done, seq) WHERE done IS NOT NULL;
