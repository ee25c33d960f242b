-- Everything here is derived from the posts, and catches up with them through `changes`.

-- Full-text search over the questions that have answers. `searchable.number` is the rowid in `search`.
CREATE TABLE searchable (number INTEGER PRIMARY KEY, thread TEXT NOT NULL UNIQUE, created REAL NOT NULL);
CREATE VIRTUAL TABLE search USING fts5(title, body, tokenize = 'porter unicode61 remove_diacritics 2');

-- The answers that conflict with others. `verdict` is JSON, and quotes the threads in `consulted`.
CREATE TABLE flagged (
    thread TEXT NOT NULL,
    answer TEXT NOT NULL,
    priority REAL NOT NULL,
    verdict BLOB NOT NULL,
    PRIMARY KEY (thread, answer)
);
CREATE INDEX flagged_by_priority ON flagged (priority);

CREATE TABLE consulted (thread TEXT NOT NULL, source TEXT NOT NULL, PRIMARY KEY (thread, source)) WITHOUT ROWID;
CREATE INDEX consulted_by_source ON consulted (source);

CREATE TABLE unreviewed (thread TEXT PRIMARY KEY) WITHOUT ROWID;
