-- `tally` is a model.inference.endpoints.traffic.Tally, as JSON. `minute` is a minute's start in seconds since the epoch,
-- or 0 for the row that holds the sum of all.
CREATE TABLE traffic (
    kind TEXT NOT NULL DEFAULT 'endpoint',
    name TEXT NOT NULL,
    minute INTEGER NOT NULL,
    variant TEXT NOT NULL,
    tally BLOB NOT NULL,
    PRIMARY KEY (kind, name, minute, variant),
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);

-- `record` is a model.inference.endpoints.queued.QueuedInvocation, as JSON. Its row goes once the answer is stored.
CREATE TABLE queued_invocations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL DEFAULT 'endpoint',
    name TEXT NOT NULL,
    record BLOB NOT NULL,
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
);
CREATE INDEX queued_invocations_by_endpoint ON queued_invocations (kind, name, id);
