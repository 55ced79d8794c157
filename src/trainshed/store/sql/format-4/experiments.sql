-- An experiment has trials as its members, a trial has trial components, and a run has the components of the
-- jobs that were started in it. All of these are rows of `resources`.
CREATE TABLE experiment_members (
    parent_kind TEXT NOT NULL,
    parent_name TEXT NOT NULL,
    member_kind TEXT NOT NULL,
    member_name TEXT NOT NULL,
    FOREIGN KEY (parent_kind, parent_name) REFERENCES resources ON DELETE CASCADE,
    FOREIGN KEY (member_kind, member_name) REFERENCES resources ON DELETE CASCADE,
    UNIQUE (member_kind, member_name, parent_kind, parent_name)
);
CREATE INDEX experiment_members_by_parent ON experiment_members (parent_kind, parent_name);

-- The trial component that was made for a job. The row outlives the job, and so do the job's metrics.
CREATE TABLE job_components (
    job_id TEXT PRIMARY KEY,
    kind TEXT NOT NULL DEFAULT 'trial-component',
    name TEXT NOT NULL,
    FOREIGN KEY (kind, name) REFERENCES resources ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX job_components_by_name ON job_components (kind, name);

-- The edges that AddAssociation draws, such as from a run to a chart that it produced.
CREATE TABLE associations (
    source_kind TEXT NOT NULL,
    source_name TEXT NOT NULL,
    destination_kind TEXT NOT NULL,
    destination_name TEXT NOT NULL,
    source_type TEXT NOT NULL,
    destination_type TEXT NOT NULL,
    type TEXT,
    created_at REAL NOT NULL,
    FOREIGN KEY (source_kind, source_name) REFERENCES resources ON DELETE CASCADE,
    FOREIGN KEY (destination_kind, destination_name) REFERENCES resources ON DELETE CASCADE,
    UNIQUE (source_kind, source_name, destination_kind, destination_name)
);
CREATE INDEX associations_by_destination ON associations (destination_kind, destination_name);
CREATE INDEX associations_by_creation ON associations (created_at);

-- Running statistics of the values of a defined or logged series since this format. `squares` is the sum of the
-- squares of their distances from `mean`.
ALTER TABLE metric_series ADD COLUMN count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE metric_series ADD COLUMN mean REAL NOT NULL DEFAULT 0;
ALTER TABLE metric_series ADD COLUMN squares REAL NOT NULL DEFAULT 0;
ALTER TABLE metric_series ADD COLUMN minimum REAL;
ALTER TABLE metric_series ADD COLUMN maximum REAL;
