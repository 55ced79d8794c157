-- `record` is a model.tuning.Tuning and `parents` a list of model.tuning.Parent, as JSON. `request` is
-- CreateHyperParameterTuningJob's, as sent.
CREATE TABLE tunings (
    name TEXT PRIMARY KEY,
    ended INTEGER NOT NULL,
    token TEXT,
    tags TEXT NOT NULL,
    record BLOB NOT NULL,
    request TEXT NOT NULL,
    parents BLOB NOT NULL
);

-- `record` is a model.tuning.Trial. It is written before its job is made, and outlives that job.
CREATE TABLE trials (
    tuning TEXT NOT NULL REFERENCES tunings ON DELETE CASCADE,
    number INTEGER NOT NULL,
    job TEXT NOT NULL UNIQUE,
    record BLOB NOT NULL,
    PRIMARY KEY (tuning, number)
);
