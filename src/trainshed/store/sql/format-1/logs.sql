-- One stream for each host of a job. Its file counts only up to size_bytes.
CREATE TABLE log_streams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_name TEXT NOT NULL,
    host TEXT NOT NULL,
    name TEXT NOT NULL UNIQUE,
    created_ms INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL DEFAULT 0,
    line_count INTEGER NOT NULL DEFAULT 0,
    first_ms INTEGER,
    last_ms INTEGER NOT NULL,
    UNIQUE (job_name, host)
);
CREATE INDEX log_streams_by_activity ON log_streams (last_ms, name);

-- A run of whole lines that share a time.
CREATE TABLE log_chunks (
    stream_id INTEGER NOT NULL REFERENCES log_streams (id) ON DELETE CASCADE,
    at_ms INTEGER NOT NULL,
    start INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    first_line INTEGER NOT NULL,
    line_count INTEGER NOT NULL,
    PRIMARY KEY (stream_id, at_ms, start)
) WITHOUT ROWID;
CREATE INDEX log_chunks_by_start ON log_chunks (stream_id, start);
CREATE INDEX log_chunks_by_line ON log_chunks (stream_id, first_line);
CREATE INDEX log_chunks_by_time ON log_chunks (at_ms, stream_id, start);

CREATE TABLE metric_series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_name TEXT NOT NULL,
    name TEXT NOT NULL,
    last_at REAL NOT NULL,
    last_value REAL NOT NULL,
    UNIQUE (job_name, name)
);
CREATE INDEX metric_series_by_name ON metric_series (name);

-- The values that one host reported at one time, packed as little-endian doubles.
CREATE TABLE metric_batches (
    series_id INTEGER NOT NULL REFERENCES metric_series (id) ON DELETE CASCADE,
    at REAL NOT NULL,
    host TEXT NOT NULL,
    count INTEGER NOT NULL,
    total REAL NOT NULL,
    minimum REAL NOT NULL,
    maximum REAL NOT NULL,
    samples BLOB NOT NULL
);
CREATE INDEX metric_batches_by_time ON metric_batches (series_id, at);
