-- 0 for a part that has its file to itself. Otherwise the file is shared with other parts of the upload, and
-- the part starts at (number - 1) * slot_bytes. See store/objects/shared_files.py.
ALTER TABLE parts ADD COLUMN slot_bytes INTEGER NOT NULL DEFAULT 0;
