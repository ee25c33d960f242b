-- These tables hold ids of threads and times: no text, no member and no credential.

-- The live forum's address, the settings for acting, and how far syncing has got, each as JSON.
CREATE TABLE connection (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- The latest reading of each thread, kept after the thread has gone so that an older one cannot revive it.
-- `version` describes the stored thread only while `revision` is still that thread's latest change.
CREATE TABLE readings (thread TEXT PRIMARY KEY, as_of REAL NOT NULL, version TEXT, revision INTEGER) WITHOUT ROWID;

-- Threads to read again. A newer event takes a new id, so finishing the older one does not clear it.
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    thread TEXT NOT NULL UNIQUE,
    due REAL NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0
);

-- A row is written before anything is sent, and its key is what makes posting twice impossible.
CREATE TABLE actions (
    thread TEXT PRIMARY KEY,
    at REAL NOT NULL,
    method TEXT NOT NULL,
    outcome TEXT NOT NULL
) WITHOUT ROWID;

-- A file that is older than a thread's latest reading cannot bring back what has gone or turned private.
CREATE TRIGGER outdated_thread BEFORE INSERT ON threads
WHEN new.seen > 0 AND new.seen < (SELECT as_of FROM readings WHERE thread = new.id)
BEGIN SELECT RAISE(IGNORE); END;
CREATE TRIGGER outdated_answer BEFORE INSERT ON answers
WHEN new.seen > 0 AND new.seen < (SELECT as_of FROM readings WHERE thread = new.thread)
BEGIN SELECT RAISE(IGNORE); END;
CREATE TRIGGER outdated_stray BEFORE INSERT ON stray_answers
WHEN new.seen > 0 AND new.seen < (SELECT as_of FROM readings WHERE thread = new.thread)
BEGIN SELECT RAISE(IGNORE); END;
