-- `record` is a model.job.Job and `pool_use` a model.job.PoolUse, as JSON. The other columns repeat
-- parts of them, for searching. `request` is CreateTrainingJob's, as sent.
CREATE TABLE jobs (
    name TEXT PRIMARY KEY,
    created_at REAL NOT NULL,
    modified_at REAL NOT NULL,
    status TEXT NOT NULL,
    pool_status TEXT,
    pool_use BLOB,
    token TEXT,
    tags TEXT NOT NULL,
    record BLOB NOT NULL,
    request TEXT NOT NULL
);
-- Each covers its searches, so that a filter never reads the large rows that it rejects.
CREATE INDEX jobs_by_creation ON jobs (created_at, name, modified_at);
CREATE INDEX jobs_by_status ON jobs (status, created_at, name, modified_at);
CREATE INDEX jobs_by_name ON jobs (name, status, created_at, modified_at);
CREATE INDEX jobs_by_pool_status ON jobs (pool_status, created_at, name) WHERE pool_status IS NOT NULL;

-- How much of each running agent's spool has been applied.
CREATE TABLE spool_cursors (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    host TEXT NOT NULL,
    offset INTEGER NOT NULL,
    first_line INTEGER NOT NULL,
    PRIMARY KEY (job, attempt, host)
) WITHOUT ROWID;
