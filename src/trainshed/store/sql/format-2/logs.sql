-- A log that has reached its cap keeps a head and a tail. The head ends at the offset `head_bytes`, after
-- `head_lines` lines. The tail begins at the offset `tail_start`, with line `tail_line`, and goes round
-- in the `ring_bytes` of the file that follow the head. All are 0 until then.
ALTER TABLE log_streams ADD COLUMN head_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log_streams ADD COLUMN head_lines INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log_streams ADD COLUMN ring_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log_streams ADD COLUMN tail_start INTEGER NOT NULL DEFAULT 0;
ALTER TABLE log_streams ADD COLUMN tail_line INTEGER NOT NULL DEFAULT 0;
