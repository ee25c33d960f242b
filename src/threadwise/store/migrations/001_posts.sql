-- Facts about the forum as a whole. `identity` tells caches which database they were built from.
CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
INSERT INTO facts VALUES ('identity', lower(hex(randomblob(16))));

-- `seen` is the instant that a row is known to be current for. An older dump only fills in its blanks.
-- `solution` is the accepted answer's id according to a dump, '' for none, kept for answers that come later.
CREATE TABLE threads (
    id TEXT NOT NULL PRIMARY KEY,
    author TEXT,
    created REAL NOT NULL,
    seen REAL NOT NULL DEFAULT 0,
    closed INTEGER NOT NULL,
    solution TEXT,
    label TEXT,
    category TEXT,
    url TEXT,
    tags TEXT NOT NULL, -- a JSON list
    title TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX threads_by_author ON threads (author);

-- Some forums number answers within each thread, so the thread is part of the key.
CREATE TABLE answers (
    thread TEXT NOT NULL,
    id TEXT NOT NULL,
    author TEXT,
    created REAL NOT NULL,
    seen REAL NOT NULL DEFAULT 0,
    score INTEGER,
    accepted INTEGER,
    accepted_at REAL,
    label TEXT,
    url TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (thread, id)
);
CREATE INDEX answers_by_id ON answers (id);
CREATE INDEX answers_by_author ON answers (author);

CREATE TABLE members (
    id TEXT PRIMARY KEY,
    name TEXT,
    url TEXT,
    bot INTEGER NOT NULL,
    joined REAL,
    last_visit REAL
) WITHOUT ROWID;
CREATE INDEX bots ON members (id) WHERE bot;

CREATE TABLE votes (
    post TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    created REAL NOT NULL,
    PRIMARY KEY (post, id)
) WITHOUT ROWID;

-- Answers and votes whose post has not been imported. Only a later import, bringing that post, reads them.
CREATE TABLE stray_answers AS SELECT * FROM answers;
CREATE UNIQUE INDEX stray_answer_keys ON stray_answers (thread, id);
CREATE TABLE stray_votes AS SELECT * FROM votes;
CREATE UNIQUE INDEX stray_vote_keys ON stray_votes (post, id);

-- Posts that were deleted or changed by hand, or that a dump marked as deleted: an older file cannot bring them
-- back. `answer` is '' for a thread.
CREATE TABLE withdrawn (thread TEXT, answer TEXT, created REAL, seen REAL, PRIMARY KEY (thread, answer)) WITHOUT ROWID;
CREATE TRIGGER outdated_by_deletion_of_thread BEFORE INSERT ON threads
WHEN new.seen > 0 AND new.seen < (
    SELECT seen FROM withdrawn
    WHERE thread = new.id AND answer = '' AND coalesce(abs(created - new.created), 0) < 86400)
BEGIN SELECT raise(IGNORE); END;
CREATE TRIGGER outdated_by_deletion_of_answer BEFORE INSERT ON answers
WHEN new.seen > 0 AND new.seen < (
    SELECT seen FROM withdrawn
    WHERE thread = new.thread AND answer = new.id AND coalesce(abs(created - new.created), 0) < 86400)
BEGIN SELECT raise(IGNORE); END;

-- The latest change to each thread, its removal included. Indexes catch up by reading past their revision.
CREATE TABLE changes (revision INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT NOT NULL UNIQUE);

-- Inserting a thread's id here records a change to it.
CREATE VIEW touched AS SELECT thread FROM changes;
CREATE TRIGGER touch INSTEAD OF INSERT ON touched BEGIN
    DELETE FROM changes WHERE thread = new.thread;
    INSERT INTO changes (thread) VALUES (new.thread);
END;

CREATE TRIGGER thread_added AFTER INSERT ON threads BEGIN INSERT INTO touched VALUES (new.id); END;
CREATE TRIGGER thread_edited
AFTER UPDATE OF author, created, closed, label, category, url, tags, title, body ON threads
BEGIN INSERT INTO touched VALUES (new.id); END;
CREATE TRIGGER thread_removed AFTER DELETE ON threads BEGIN INSERT INTO touched VALUES (old.id); END;
CREATE TRIGGER answer_added AFTER INSERT ON answers BEGIN INSERT INTO touched VALUES (new.thread); END;
CREATE TRIGGER answer_edited
AFTER UPDATE OF author, created, score, accepted, accepted_at, label, url, body ON answers
BEGIN INSERT INTO touched VALUES (new.thread); END;
CREATE TRIGGER answer_moved AFTER UPDATE OF thread ON answers BEGIN
    INSERT INTO touched VALUES (old.thread), (new.thread);
END;
CREATE TRIGGER answer_removed AFTER DELETE ON answers BEGIN INSERT INTO touched VALUES (old.thread); END;
CREATE TRIGGER vote_added AFTER INSERT ON votes BEGIN
    INSERT INTO touched SELECT thread FROM answers WHERE id = new.post;
END;
CREATE TRIGGER vote_removed AFTER DELETE ON votes BEGIN
    INSERT INTO touched SELECT thread FROM answers WHERE id = old.post;
END;
