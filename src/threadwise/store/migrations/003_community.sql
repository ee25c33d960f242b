-- The rules for asking that differ from their defaults.
CREATE TABLE policy (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;

-- What members chose for themselves. Away dates are ISO days in UTC, both ends included.
CREATE TABLE preferences (
    member TEXT PRIMARY KEY,
    opted_out INTEGER NOT NULL,
    away_from TEXT,
    away_until TEXT,
    weekly_cap INTEGER
) WITHOUT ROWID;

-- Who was asked for what. The key is what makes asking twice impossible.
CREATE TABLE requests (
    thread TEXT NOT NULL,
    member TEXT NOT NULL,
    asked REAL NOT NULL,
    via TEXT NOT NULL,
    probability REAL NOT NULL,
    newcomer INTEGER NOT NULL,
    PRIMARY KEY (thread, member)
) WITHOUT ROWID;
CREATE INDEX requests_by_time ON requests (asked);

CREATE TABLE feedback (
    thread TEXT NOT NULL,
    member TEXT NOT NULL,
    verdict TEXT NOT NULL,
    PRIMARY KEY (thread, member)
) WITHOUT ROWID;

CREATE INDEX threads_by_time ON threads (created);
CREATE INDEX answers_by_time ON answers (created, author);

-- Access tokens, which never expire, and the logins made with them, which do.
CREATE TABLE tokens (digest BLOB PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL, expires REAL) WITHOUT ROWID;

-- Salted hashes of forgotten members' ids, and of their posts' ids, for dumps in which the posts have lost
-- their author. The triggers below drop every write that matches, so no way in needs a filter of its own.
-- The salt is made when the first member is forgotten; until then, nothing is hashed.
CREATE TABLE forgotten (mark BLOB PRIMARY KEY) WITHOUT ROWID;

CREATE TRIGGER forgotten_member BEFORE INSERT ON members
WHEN (SELECT fingerprint(value || 'member ' || new.id)
      FROM facts WHERE name = 'salt') IN forgotten
BEGIN SELECT raise(IGNORE); END;

CREATE TRIGGER forgotten_thread BEFORE INSERT ON threads
WHEN (SELECT fingerprint(value || coalesce('member ' || new.author, 'thread ' || new.id))
      FROM facts WHERE name = 'salt') IN forgotten
BEGIN
    INSERT INTO threads (id, created, closed, category, tags, title, body)
    SELECT new.id, new.created, 1, new.category, new.tags, '[removed]', ''
    WHERE new.id NOT IN (SELECT id FROM threads);
    SELECT raise(IGNORE);
END;

CREATE TRIGGER forgotten_thread_edit BEFORE UPDATE OF author, closed, label, url, title, body ON threads
WHEN (SELECT fingerprint(value || coalesce('member ' || new.author, 'thread ' || new.id))
      FROM facts WHERE name = 'salt') IN forgotten
    AND NOT (old.author IS NOT NULL AND new.title = '[removed]') -- the erasure itself
BEGIN SELECT raise(IGNORE); END;

CREATE TRIGGER forgotten_answer BEFORE INSERT ON answers
WHEN (SELECT fingerprint(value || coalesce('member ' || new.author, 'answer ' || new.thread || ' ' || new.id))
      FROM facts WHERE name = 'salt') IN forgotten
BEGIN SELECT raise(IGNORE); END;

CREATE TRIGGER forgotten_answer_edit BEFORE UPDATE OF author ON answers
WHEN (SELECT fingerprint(value || coalesce('member ' || new.author, 'answer ' || new.thread || ' ' || new.id))
      FROM facts WHERE name = 'salt') IN forgotten
BEGIN SELECT raise(IGNORE); END;

CREATE TRIGGER forgotten_stray_answer BEFORE INSERT ON stray_answers
WHEN (SELECT fingerprint(value || coalesce('member ' || new.author, 'answer ' || new.thread || ' ' || new.id))
      FROM facts WHERE name = 'salt') IN forgotten
BEGIN SELECT raise(IGNORE); END;
