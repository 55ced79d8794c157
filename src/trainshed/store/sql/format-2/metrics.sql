-- 0 when a value that cannot be held, such as NaN, came after `last_value`.
ALTER TABLE metric_series ADD COLUMN ends_finite INTEGER NOT NULL DEFAULT 1;
