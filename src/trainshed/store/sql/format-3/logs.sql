-- A stream's name is unique only within its log group. SQLite cannot drop a constraint, so the table is copied.
CREATE TABLE grouped_log_streams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id TEXT NOT NULL,
    host TEXT NOT NULL,
    log_group TEXT NOT NULL,
    name TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL DEFAULT 0,
    line_count INTEGER NOT NULL DEFAULT 0,
    first_ms INTEGER,
    last_ms INTEGER NOT NULL,
    head_bytes INTEGER NOT NULL DEFAULT 0,
    head_lines INTEGER NOT NULL DEFAULT 0,
    ring_bytes INTEGER NOT NULL DEFAULT 0,
    tail_start INTEGER NOT NULL DEFAULT 0,
    tail_line INTEGER NOT NULL DEFAULT 0,
    UNIQUE (log_group, name),
    UNIQUE (job_id, host)
);
INSERT INTO grouped_log_streams
SELECT id, job_id, host, '/aws/sagemaker/TrainingJobs', name, created_ms, size_bytes, line_count, first_ms,
    last_ms, head_bytes, head_lines, ring_bytes, tail_start, tail_line
FROM log_streams;
DROP TABLE log_streams;
ALTER TABLE grouped_log_streams RENAME TO log_streams;
CREATE INDEX log_streams_by_activity ON log_streams (log_group, last_ms, name);
