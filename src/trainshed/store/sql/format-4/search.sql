-- Search's index, which store/search/index.py explains. There is a document for each training job and resource.
-- It is `stale` until its values have been written, and again after each change. `job_id` is the job whose
-- metrics it shows.
CREATE TABLE search_documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    stale INTEGER NOT NULL DEFAULT 1,
    job_id TEXT,
    UNIQUE (name, kind)
);
CREATE INDEX search_documents_by_kind ON search_documents (kind);
CREATE INDEX stale_search_documents ON search_documents (kind) WHERE stale;
CREATE INDEX search_documents_by_job ON search_documents (job_id) WHERE job_id IS NOT NULL;

-- The dotted names of properties, such as Parameters.rate. A number takes less room in the table below.
CREATE TABLE search_properties (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (kind, name)
);

-- `value` is a number or a text. `ordinal` counts the values of one property in one document, from 0.
-- `element` is the position in the document's list, for a property that is in one.
CREATE TABLE search_values (
    document INTEGER NOT NULL REFERENCES search_documents ON DELETE CASCADE,
    property INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    element INTEGER NOT NULL,
    value NOT NULL,
    PRIMARY KEY (document, property, ordinal)
) WITHOUT ROWID;
CREATE INDEX search_values_in_order ON search_values (property, value, document);

INSERT INTO search_documents (kind, name) SELECT kind, name FROM jobs WHERE kind = 'training' ORDER BY created_at;
INSERT INTO search_documents (kind, name) SELECT kind, name FROM resources ORDER BY created_at;

CREATE TRIGGER index_new_job AFTER INSERT ON jobs WHEN new.kind = 'training'
BEGIN INSERT INTO search_documents (kind, name) VALUES (new.kind, new.name); END;
CREATE TRIGGER index_changed_job AFTER UPDATE ON jobs
BEGIN UPDATE search_documents SET stale = 1 WHERE name = new.name AND kind = new.kind AND NOT stale; END;
CREATE TRIGGER index_deleted_job AFTER DELETE ON jobs
BEGIN DELETE FROM search_documents WHERE name = old.name AND kind = old.kind; END;

CREATE TRIGGER index_new_resource AFTER INSERT ON resources
BEGIN INSERT INTO search_documents (kind, name) VALUES (new.kind, new.name); END;
CREATE TRIGGER index_changed_resource AFTER UPDATE ON resources
BEGIN UPDATE search_documents SET stale = 1 WHERE name = new.name AND kind = new.kind AND NOT stale; END;
CREATE TRIGGER index_deleted_resource AFTER DELETE ON resources
BEGIN DELETE FROM search_documents WHERE name = old.name AND kind = old.kind; END;

-- Only the metrics that a job defines are in its documents.
CREATE TRIGGER index_new_metric AFTER INSERT ON metric_series WHEN new.name NOT GLOB 'trainshed:*'
BEGIN UPDATE search_documents SET stale = 1 WHERE job_id = new.job_id AND NOT stale; END;
CREATE TRIGGER index_changed_metric AFTER UPDATE ON metric_series WHEN new.name NOT GLOB 'trainshed:*'
BEGIN UPDATE search_documents SET stale = 1 WHERE job_id = new.job_id AND NOT stale; END;
