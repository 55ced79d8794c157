-- What is still to be told of jobs that have ended. `channel` is "webhook" or "command".
CREATE TABLE notifications (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    message TEXT NOT NULL
);
