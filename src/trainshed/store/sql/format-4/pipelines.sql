-- Pipelines and executions are rows of `resources`, and their versions and step runs are rows of `children`.

-- The JSON text of each version of a pipeline. An execution has a row, with version 0, only if a rerun changed its
-- steps. The texts are not in `resources`, whose whole row SQLite writes again at each change.
CREATE TABLE pipeline_definitions (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (kind, name, version),
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);

-- Lists one pipeline's executions by time. An execution's name is PIPELINE/execution/ID.
CREATE INDEX executions_by_pipeline ON resources (substr(name, 1, instr(name, '/') - 1), created_at, name)
    WHERE kind = 'pipeline-execution';

-- The results that later executions may use. `kind` and `name` are the pipeline's, and `key_id` is the submitter's.
-- `entry` is a model.pipelines.records.CacheEntry, as JSON.
CREATE TABLE step_cache (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    key_id TEXT NOT NULL,
    step TEXT NOT NULL,
    digest TEXT NOT NULL,
    saved_at REAL NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (kind, name, key_id, step, digest),
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);
CREATE INDEX step_cache_by_time ON step_cache (kind, name, key_id, step, saved_at);

-- The token of each Callback step. `kind` and `name` are the execution's, and `number` is the step run's.
-- `answer` is a model.pipelines.records.CallbackAnswer, as JSON, once one has come.
CREATE TABLE callbacks (
    token TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    number INTEGER NOT NULL,
    answer BLOB,
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);
CREATE INDEX callbacks_by_execution ON callbacks (kind, name);
