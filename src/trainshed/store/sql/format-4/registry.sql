-- A version's name is chosen by the service, so a repeated CreateModelPackage is known only by its token.
CREATE INDEX resources_by_token ON resources (kind, token);

-- The folders that a job writes to besides those in `job_folders`: its named outputs, and a local output folder.
-- Each is a URI that ends with a slash. They lead from a file back to the job that wrote it.
CREATE TABLE output_folders (
    job_id TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    uri TEXT NOT NULL,
    PRIMARY KEY (job_id, uri)
) WITHOUT ROWID;
CREATE INDEX output_folders_by_uri ON output_folders (uri);
INSERT OR IGNORE INTO output_folders
SELECT jobs.id, rtrim(coalesce(
    'file://' || json_extract(output.value, '$.location.path'),
    's3://' || json_extract(output.value, '$.location.bucket') || '/' || json_extract(output.value, '$.location.key')
), '/') || '/'
FROM jobs, json_each(CAST(record AS TEXT), '$.spec.outputs') AS output WHERE kind != 'training';
INSERT OR IGNORE INTO output_folders SELECT job_id, 'file://' || folder || '/' FROM exports;

-- A copy of a model is known by its bytes.
CREATE INDEX model_archives_by_etag ON result_files (etag) WHERE name = 'model.tar.gz';
