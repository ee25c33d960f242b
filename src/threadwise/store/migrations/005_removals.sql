-- Threads whose removed or replaced text may remain in derived data. Rows are written in the same
-- transaction as the removal, so a purge that is interrupted is completed by the next one.
-- `thread` is NULL for the name or URL of a member.
CREATE TABLE pending_purges (id INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT);
INSERT INTO pending_purges (thread)
SELECT thread FROM changes
WHERE thread NOT IN (SELECT id FROM threads) OR thread IN (SELECT thread FROM withdrawn);

CREATE TRIGGER purge_deleted_thread AFTER DELETE ON threads
BEGIN INSERT INTO pending_purges (thread) VALUES (old.id); END;
CREATE TRIGGER purge_deleted_answer AFTER DELETE ON answers
BEGIN INSERT INTO pending_purges (thread) VALUES (old.thread); END;
CREATE TRIGGER purge_deleted_stray_answer AFTER DELETE ON stray_answers
WHEN NOT EXISTS (SELECT 1 FROM answers WHERE thread = old.thread AND id = old.id)
BEGIN INSERT INTO pending_purges (thread) VALUES (old.thread); END;
CREATE TRIGGER purge_edited_thread AFTER UPDATE OF title, body, author, url, category, tags ON threads
WHEN NOT instr(new.title, old.title) OR NOT instr(new.body, old.body)
    OR (old.author NOT NULL AND new.author IS NOT old.author)
    OR (old.url NOT NULL AND new.url IS NOT old.url)
    OR (old.category NOT NULL AND new.category IS NOT old.category)
    OR EXISTS (SELECT value FROM json_each(old.tags) EXCEPT SELECT value FROM json_each(new.tags))
BEGIN INSERT INTO pending_purges (thread) VALUES (old.id); END;
CREATE TRIGGER purge_edited_answer AFTER UPDATE OF body, author, url ON answers
WHEN NOT instr(new.body, old.body)
    OR (old.author NOT NULL AND new.author IS NOT old.author)
    OR (old.url NOT NULL AND new.url IS NOT old.url)
BEGIN INSERT INTO pending_purges (thread) VALUES (old.thread); END;
CREATE TRIGGER purge_deleted_member AFTER DELETE ON members
BEGIN INSERT INTO pending_purges (thread) VALUES (NULL); END;
CREATE TRIGGER purge_edited_member AFTER UPDATE OF name, url ON members
WHEN (old.name NOT NULL AND new.name IS NOT old.name)
    OR (old.url NOT NULL AND new.url IS NOT old.url)
BEGIN INSERT INTO pending_purges (thread) VALUES (NULL); END;

-- By default FTS5 only marks deleted terms. The rebuild drops those that earlier deletions left.
INSERT INTO search (search) VALUES ('rebuild');

-- store/removals.py now blocks these writes, so that an import can count and override them.
DROP TRIGGER forgotten_member;
DROP TRIGGER forgotten_thread;
DROP TRIGGER forgotten_thread_edit;
DROP TRIGGER forgotten_answer;
DROP TRIGGER forgotten_answer_edit;
DROP TRIGGER forgotten_stray_answer;
DROP TRIGGER outdated_by_deletion_of_thread;
DROP TRIGGER outdated_by_deletion_of_answer;
DROP TRIGGER outdated_thread;
DROP TRIGGER outdated_answer;
DROP TRIGGER outdated_stray;

-- Every salt that a mark in `forgotten` may use: the forum's own, and those of imported exports.
-- The answer marks of a legacy salt may lack the variant that is independent of the thread.
CREATE TABLE salts (value TEXT PRIMARY KEY, is_legacy INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO salts SELECT value, 1 FROM facts WHERE name = 'salt';

-- The manually edited fields. `answer` is '' for a question, and `created` is the post's.
-- `source_category` is the category before the first edit of the field `category`.
CREATE TABLE edits (
    thread TEXT NOT NULL,
    answer TEXT NOT NULL,
    field TEXT NOT NULL,
    created REAL NOT NULL,
    as_of REAL NOT NULL,
    source_category TEXT,
    PRIMARY KEY (thread, answer, field)
) WITHOUT ROWID;
CREATE INDEX edits_by_answer ON edits (answer, created);

-- Schema 4 recorded a manual edit as a row of `withdrawn` with the post's `seen`, but without the
-- field. Every field that may have been redacted is therefore protected.
INSERT INTO edits (thread, answer, field, created, as_of)
SELECT post.id, '', field.value, post.created, post.seen
FROM withdrawn edit
    JOIN threads post ON post.id = edit.thread AND edit.answer = '' AND post.seen = edit.seen,
    json_each('["title", "body", "tags", "url", "author"]') field
WHERE field.value != 'author' OR post.author IS NULL;
INSERT INTO edits (thread, answer, field, created, as_of)
SELECT post.thread, post.id, field.value, post.created, post.seen
FROM withdrawn edit
    JOIN answers post
        ON post.thread = edit.thread AND post.id = edit.answer AND post.seen = edit.seen,
    json_each('["body", "url", "author"]') field
WHERE field.value != 'author' OR post.author IS NULL;

-- `withdrawn` now holds only the tombstones of posts that are not stored. `reason` is a
-- `removals.Reason`. `is_from_dump` marks a dump's deletion, which a newer dump can revert.
-- `category` lets a later site file identify a removed thread as private.
ALTER TABLE withdrawn ADD COLUMN reason TEXT NOT NULL DEFAULT 'withdrawn';
ALTER TABLE withdrawn ADD COLUMN is_from_dump INTEGER NOT NULL DEFAULT 0;
ALTER TABLE withdrawn ADD COLUMN category TEXT;
CREATE INDEX withdrawn_by_answer ON withdrawn (answer, created);
DELETE FROM withdrawn WHERE answer = '' AND thread IN (SELECT id FROM threads);
DELETE FROM withdrawn
WHERE EXISTS (SELECT 1 FROM answers WHERE thread = withdrawn.thread AND id = withdrawn.answer);
-- Schema 4 did not distinguish a manual deletion from a dump's, so both get the stricter reason.
UPDATE withdrawn SET reason = 'deleted' WHERE created NOT NULL;
INSERT OR IGNORE INTO withdrawn (thread, answer, seen)
SELECT thread, '', as_of FROM readings WHERE thread NOT IN (SELECT id FROM threads);
DELETE FROM stray_answers WHERE thread IN (SELECT thread FROM withdrawn WHERE answer = '');

-- When a removed post was last restored. An import ignores its older tombstones.
CREATE TABLE restorations (
    thread TEXT NOT NULL,
    answer TEXT NOT NULL,
    as_of REAL NOT NULL,
    PRIMARY KEY (thread, answer)
) WITHOUT ROWID;

-- The categories that a site file showed to be private. An import adds no thread to them.
CREATE TABLE private_categories (id TEXT PRIMARY KEY) WITHOUT ROWID;

-- The authors of posts that were deleted or whose author changed, so that `forget` finds those
-- posts. `digest` is a salted hash of the id. `is_reassigned` is set if the post got another author.
INSERT INTO facts VALUES ('author_salt', lower(hex(randomblob(16))));
CREATE TABLE former_authors (
    thread TEXT NOT NULL,
    answer TEXT NOT NULL,
    digest BLOB NOT NULL,
    created REAL NOT NULL,
    is_reassigned INTEGER NOT NULL,
    PRIMARY KEY (thread, answer, digest)
) WITHOUT ROWID;
CREATE INDEX former_authors_by_digest ON former_authors (digest);

-- Inserting here records that a post's author changed from `previous` to `current`.
CREATE VIEW author_changes (thread, answer, created, previous, current)
AS SELECT '', '', 0, '', '' WHERE 0;
CREATE TRIGGER record_author_change INSTEAD OF INSERT ON author_changes
WHEN new.previous NOT NULL AND new.previous IS NOT new.current BEGIN
    UPDATE former_authors SET is_reassigned = 1 WHERE thread = new.thread AND answer = new.answer;
    INSERT INTO former_authors
    SELECT new.thread, new.answer, fingerprint(value || new.previous), new.created,
        new.current NOT NULL
    FROM facts WHERE name = 'author_salt'
    ON CONFLICT DO UPDATE SET is_reassigned = excluded.is_reassigned;
END;

-- Values that a source has replaced, so that an undated file cannot restore them. `digest` is the
-- first 4 bytes of the text's SHA-256. It is empty for an author, because exports include it.
CREATE TABLE replaced_values (
    thread TEXT NOT NULL,
    answer TEXT NOT NULL,
    field TEXT NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (thread, answer, field, digest)
) WITHOUT ROWID;

-- Inserting here records that a field changed from `previous` to `current`.
CREATE VIEW replacements (thread, answer, field, previous, current)
AS SELECT '', '', '', '', '' WHERE 0;
CREATE TRIGGER record_replacement INSTEAD OF INSERT ON replacements
WHEN new.previous IS NOT new.current BEGIN
    DELETE FROM replaced_values
    WHERE thread = new.thread AND answer = new.answer AND field = new.field
        AND (field = 'author' OR digest = substr(fingerprint(coalesce(new.current, '')), 1, 4));
    INSERT INTO replaced_values
    SELECT new.thread, new.answer, new.field,
        iif(new.field = 'author', x'', substr(fingerprint(new.previous), 1, 4))
    WHERE iif(new.field = 'author', new.current IS NULL, NOT instr(new.current, new.previous))
    ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER thread_values_replaced AFTER UPDATE OF title, body, author ON threads BEGIN
    INSERT INTO replacements VALUES
        (new.id, '', 'title', old.title, new.title),
        (new.id, '', 'body', old.body, new.body),
        (new.id, '', 'author', old.author, new.author);
    INSERT INTO author_changes VALUES (new.id, '', new.created, old.author, new.author);
END;
CREATE TRIGGER answer_values_replaced AFTER UPDATE OF body, author ON answers BEGIN
    INSERT INTO replacements VALUES
        (new.thread, new.id, 'body', old.body, new.body),
        (new.thread, new.id, 'author', old.author, new.author);
    INSERT INTO author_changes VALUES (new.thread, new.id, new.created, old.author, new.author);
END;

-- An answer may share its id with a question or with another thread's answer, so a vote names
-- its answer's thread. `thread` is '' for a question, and NULL for a stray vote with only a post id.
ALTER TABLE votes RENAME TO unscoped_votes;
CREATE TABLE votes (
    post TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    created REAL NOT NULL,
    thread TEXT NOT NULL,
    PRIMARY KEY (post, thread, id)
) WITHOUT ROWID;
INSERT INTO votes
SELECT post, id, kind, created, coalesce(
    (SELECT '' FROM threads t WHERE t.id = post AND kind != 'accept'),
    (SELECT thread FROM answers a WHERE a.id = post),
    '')
FROM unscoped_votes;
DROP TABLE unscoped_votes;
ALTER TABLE stray_votes ADD COLUMN thread TEXT;
CREATE TRIGGER vote_added AFTER INSERT ON votes WHEN new.thread != ''
BEGIN INSERT INTO touched VALUES (new.thread); END;
CREATE TRIGGER vote_removed AFTER DELETE ON votes WHEN old.thread != ''
BEGIN INSERT INTO touched VALUES (old.thread); END;

CREATE TRIGGER cascade_thread_deletion AFTER DELETE ON threads BEGIN
    DELETE FROM votes WHERE post = old.id AND thread = '';
    DELETE FROM replaced_values WHERE thread = old.id;
    INSERT INTO author_changes VALUES (old.id, '', old.created, old.author, NULL);
END;
CREATE TRIGGER cascade_answer_deletion AFTER DELETE ON answers BEGIN
    DELETE FROM votes WHERE post = old.id AND thread = old.thread;
    DELETE FROM replaced_values WHERE thread = old.thread AND answer = old.id;
    INSERT INTO author_changes VALUES (old.thread, old.id, old.created, old.author, NULL);
END;
CREATE TRIGGER cascade_answer_move AFTER UPDATE OF thread ON answers BEGIN
    UPDATE votes SET thread = new.thread WHERE post = old.id AND thread = old.thread;
    UPDATE replaced_values SET thread = new.thread
    WHERE thread = old.thread AND answer = old.id AND (field, digest) NOT IN (
        SELECT field, digest FROM replaced_values WHERE thread = new.thread AND answer = new.id);
    UPDATE former_authors SET thread = new.thread
    WHERE thread = old.thread AND answer = old.id AND digest NOT IN (
        SELECT digest FROM former_authors WHERE thread = new.thread AND answer = new.id);
    DELETE FROM replaced_values WHERE thread = old.thread AND answer = old.id;
END;

-- When the name was current. An older source does not change it.
ALTER TABLE members ADD COLUMN as_of REAL;
-- Whether the member was saved manually. An older source then fills in no name or URL either.
ALTER TABLE members ADD COLUMN is_manual INTEGER NOT NULL DEFAULT 0;

-- When `opted_out` and when the other preferences were last changed, or 0 if that is not known.
ALTER TABLE preferences ADD COLUMN opt_out_as_of REAL NOT NULL DEFAULT 0;
ALTER TABLE preferences ADD COLUMN as_of REAL NOT NULL DEFAULT 0;
