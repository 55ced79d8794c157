-- The folders that a job writes to, each as a URI that ends with a slash. `role` is "results" or "checkpoints".
CREATE TABLE job_folders (
    job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    role TEXT NOT NULL,
    uri TEXT NOT NULL,
    PRIMARY KEY (job_id, role)
) WITHOUT ROWID;
CREATE INDEX job_folders_by_uri ON job_folders (uri);

-- The jobs whose results have been listed. One that saved nothing has a row here and none in `result_files`.
CREATE TABLE result_lists (job_id TEXT PRIMARY KEY REFERENCES jobs ON DELETE CASCADE) WITHOUT ROWID;

-- What a job wrote. `changed_by` names the key that has replaced or deleted the file since.
CREATE TABLE result_files (
    job_id TEXT NOT NULL REFERENCES result_lists ON DELETE CASCADE,
    name TEXT NOT NULL,
    size INTEGER NOT NULL,
    etag TEXT NOT NULL,
    modified_at REAL NOT NULL,
    changed_by TEXT,
    PRIMARY KEY (job_id, name)
) WITHOUT ROWID;
CREATE INDEX changed_result_files ON result_files (job_id) WHERE changed_by IS NOT NULL;

-- Whose model and whose output a local output folder holds. `part` is a name in that folder.
CREATE TABLE exports (
    folder TEXT NOT NULL,
    part TEXT NOT NULL,
    job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (folder, part)
) WITHOUT ROWID;
CREATE INDEX exports_by_job ON exports (job_id);
