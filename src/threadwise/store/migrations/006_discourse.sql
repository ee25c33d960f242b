-- Discourse accepts invitations for personal messages only, so the method `invite` is replaced by `message`.
-- Nobody agreed to send messages, and they need another permission, so acting returns to a dry run.
UPDATE connection SET value = json_set(value, '$.method', 'message', '$.live', json('false'))
WHERE name = 'acting' AND json_extract(value, '$.method') = 'invite';

-- Nobody was asked for these questions, so they are eligible again.
DELETE FROM actions WHERE method = 'invite' AND outcome = 'refused';

-- The time of a second read, for an event whose change may not be visible at the first.
ALTER TABLE events ADD COLUMN recheck_at REAL NOT NULL DEFAULT 0;
