CREATE TABLE access_keys (
    access_key_id TEXT PRIMARY KEY,
    secret TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    attempt INTEGER,
    created_at REAL NOT NULL
);
CREATE INDEX access_keys_by_name ON access_keys (kind, name);

CREATE TABLE buckets (
    name TEXT PRIMARY KEY,
    created_at REAL NOT NULL,
    region TEXT NOT NULL,
    tags TEXT NOT NULL DEFAULT '{}',
    size_bytes INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- A linked bucket has no rows in `objects`. Its link may hold an outside store's keys.
CREATE TABLE bucket_links (
    bucket TEXT PRIMARY KEY REFERENCES buckets (name) ON DELETE CASCADE,
    link TEXT NOT NULL
) WITHOUT ROWID;

-- Objects and parts are replaced by DELETE and INSERT, because REPLACE would skip the triggers.
CREATE TABLE objects (
    bucket TEXT NOT NULL REFERENCES buckets (name),
    key TEXT NOT NULL,
    size INTEGER NOT NULL,
    etag TEXT NOT NULL,
    modified_at REAL NOT NULL,
    blob TEXT NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (bucket, key)
) WITHOUT ROWID;
CREATE INDEX objects_by_blob ON objects (blob);

-- A finished upload stays for a while, so that a repeated request gets the first one's answer.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    bucket TEXT NOT NULL REFERENCES buckets (name) ON DELETE CASCADE,
    key TEXT NOT NULL,
    state TEXT NOT NULL,
    started_at REAL NOT NULL,
    touched_at REAL NOT NULL,
    details TEXT NOT NULL,
    receipt TEXT
);
CREATE INDEX uploads_by_key ON uploads (bucket, state, key, id);
CREATE INDEX uploads_by_age ON uploads (state, touched_at);

CREATE TABLE parts (
    upload_id TEXT NOT NULL REFERENCES uploads (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    size INTEGER NOT NULL,
    etag TEXT NOT NULL,
    modified_at REAL NOT NULL,
    blob TEXT NOT NULL,
    checksum TEXT NOT NULL,
    PRIMARY KEY (upload_id, number)
) WITHOUT ROWID;
CREATE INDEX parts_by_blob ON parts (blob);

-- Files that nothing names any more. They are removed once that fact is on the disk.
CREATE TABLE garbage (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    blob TEXT NOT NULL
);

CREATE TRIGGER count_new_object AFTER INSERT ON objects
BEGIN UPDATE buckets SET size_bytes = size_bytes + new.size WHERE name = new.bucket; END;
CREATE TRIGGER count_deleted_object AFTER DELETE ON objects
BEGIN UPDATE buckets SET size_bytes = size_bytes - old.size WHERE name = old.bucket; END;
CREATE TRIGGER discard_deleted_object AFTER DELETE ON objects
BEGIN INSERT INTO garbage (blob) VALUES (old.blob); END;
CREATE TRIGGER discard_deleted_part AFTER DELETE ON parts
BEGIN INSERT INTO garbage (blob) VALUES (old.blob); END;
