-- A job's id is never reused, while its name is free again once it is deleted. A job of format 1 has its
-- name as its id, so its folders and log files stay where they are.
ALTER TABLE jobs RENAME COLUMN name TO id;
ALTER TABLE jobs ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
UPDATE jobs SET name = id;
DROP INDEX jobs_by_creation;
DROP INDEX jobs_by_status;
DROP INDEX jobs_by_name;
DROP INDEX jobs_by_pool_status;
CREATE UNIQUE INDEX job_names ON jobs (name);
CREATE INDEX jobs_by_creation ON jobs (created_at, name, modified_at);
CREATE INDEX jobs_by_status ON jobs (status, created_at, name, modified_at);
CREATE INDEX jobs_by_name ON jobs (name, status, created_at, modified_at);
CREATE INDEX jobs_by_pool_status ON jobs (pool_status, created_at, name) WHERE pool_status IS NOT NULL;
CREATE INDEX jobs_by_key ON jobs (key_id, created_at);

ALTER TABLE spool_cursors RENAME COLUMN job TO job_id;
ALTER TABLE log_streams RENAME COLUMN job_name TO job_id;
ALTER TABLE metric_series RENAME COLUMN job_name TO job_id;
ALTER TABLE trials RENAME COLUMN job TO job_id;

-- Whose key it is. For the key of a job, that is the key that submitted the job.
ALTER TABLE access_keys ADD COLUMN key_id TEXT NOT NULL DEFAULT '';
