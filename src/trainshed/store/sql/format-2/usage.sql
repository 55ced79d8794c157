-- Each key's recent use as it stood at `at`, in seconds of one GPU or of one slot. It decays from then on.
CREATE TABLE key_usage (key_id TEXT PRIMARY KEY, use_s REAL NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
