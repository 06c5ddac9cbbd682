-- The usage ledger's format 1. A column or a table may be added, but none may be renamed or change its meaning.
-- Times are Unix seconds. An empty account or namespace is none.

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, -- The start, in nanoseconds.
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    uid INTEGER NOT NULL,
    account TEXT NOT NULL,
    command TEXT NOT NULL,
    labels TEXT NOT NULL, -- A JSON object.
    policy TEXT NOT NULL,
    tokens REAL NOT NULL, -- The last reservation.
    started REAL NOT NULL,
    updated REAL NOT NULL, -- The totals are as of then.
    ended REAL,
    exit_status INTEGER,
    earned_tokens REAL NOT NULL,
    paid_tokens REAL NOT NULL,
    used_tokens REAL NOT NULL,
    borrowed_tokens REAL NOT NULL,
    cpu_seconds REAL NOT NULL,
    gpu_seconds REAL NOT NULL,
    held_back_seconds REAL NOT NULL,
    borrowed_cpu_seconds REAL NOT NULL,
    borrowed_gpu_seconds REAL NOT NULL
);
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_end ON jobs (ended);

-- By how much the jobs' totals grew in a second, or after two days, in an hour. They outlast dropped jobs.
CREATE TABLE totals (
    time INTEGER NOT NULL, -- That second, or the last of that hour.
    account TEXT NOT NULL,
    owner TEXT NOT NULL,
    namespace TEXT NOT NULL,
    first REAL NOT NULL, -- The span in which that was used.
    last REAL NOT NULL,
    jobs INTEGER NOT NULL, -- Those that ended.
    earned_tokens REAL NOT NULL,
    paid_tokens REAL NOT NULL,
    used_tokens REAL NOT NULL,
    borrowed_tokens REAL NOT NULL,
    cpu_seconds REAL NOT NULL,
    gpu_seconds REAL NOT NULL,
    held_back_seconds REAL NOT NULL,
    PRIMARY KEY (time, account, owner, namespace)
) WITHOUT ROWID;

-- One row: the end of the last job that has been dropped.
CREATE TABLE dropped (until REAL NOT NULL);
INSERT INTO dropped VALUES (0);

PRAGMA user_version = 1;
