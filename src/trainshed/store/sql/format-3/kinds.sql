-- Each kind has its own names. `kind` is a value of model.resources.Kind.
ALTER TABLE jobs ADD COLUMN kind TEXT NOT NULL DEFAULT 'training';
ALTER TABLE jobs ADD COLUMN submitted_by TEXT NOT NULL DEFAULT '';
DROP INDEX job_names;
DROP INDEX jobs_by_creation;
DROP INDEX jobs_by_status;
DROP INDEX jobs_by_name;
CREATE UNIQUE INDEX job_names ON jobs (name, kind);
-- Each covers its searches, so that a filter never reads the large rows that it rejects.
CREATE INDEX jobs_by_creation ON jobs (kind, created_at, name, modified_at);
CREATE INDEX jobs_by_status ON jobs (kind, status, created_at, name, modified_at);
CREATE INDEX jobs_by_name ON jobs (kind, name, status, created_at, modified_at);
CREATE INDEX all_jobs_by_creation ON jobs (created_at, name, kind);
CREATE INDEX all_jobs_by_status ON jobs (status, created_at, name, kind);

-- It has the same columns as `jobs` for all that store/records/catalog.py does. `record` is a subclass of
-- model.resources.Resource, as JSON. `attachment` is written once, and is too large to be part of the record.
CREATE TABLE resources (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    key_id TEXT NOT NULL,
    submitted_by TEXT NOT NULL,
    created_at REAL NOT NULL,
    modified_at REAL NOT NULL,
    status TEXT NOT NULL,
    needs_controller INTEGER NOT NULL DEFAULT 0,
    token TEXT,
    tags TEXT NOT NULL,
    record BLOB NOT NULL,
    request TEXT NOT NULL,
    attachment BLOB,
    PRIMARY KEY (kind, name)
);
CREATE INDEX resources_by_creation ON resources (kind, created_at, name, modified_at);
CREATE INDEX resources_by_status ON resources (kind, status, created_at, name, modified_at);
CREATE INDEX resources_with_controllers ON resources (kind) WHERE needs_controller;

-- What a controller has made, such as a tuning job's trials. A row is written before its job is created,
-- and outlives that job.
CREATE TABLE children (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    number INTEGER NOT NULL,
    job_id TEXT UNIQUE,
    record BLOB NOT NULL,
    PRIMARY KEY (kind, name, number),
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);
