-- One scope's rows are in two keys.
--
-- KEYS[1] is a hash. "seq" is the last seq given out; "v<id>" is a row's value, and
-- "m<id>" the rest of it: "seq:version:due:done:createdAt:chat". Seq and the times are
-- 20 digits that sort as their numbers do, a time that is absent is empty, and the
-- chat is in hex.
--
-- KEYS[2] is a sorted set, ordered by member alone, that holds every index:
--
--   a<seq><id>                      all rows
--   o<createdAt><seq><id>           open rows
--   c<chat>:<createdAt><seq><id>    open rows, by chat
--   u<due><createdAt><seq><id>      open rows, by due time
--   d<done><seq><id>                finished rows
local rows, index = KEYS[1], KEYS[2]

local function damaged(why) error(redis.error_reply('DAMAGED ' .. why)) end

-- This also finds a key of the wrong type, before anything is written.
if (redis.call('HLEN', rows) > 1) ~= (redis.call('ZCARD', index) > 0) then
  damaged('one of the two was evicted or deleted')
end

local function parse(id, meta)
  local seq, version, due, done, createdAt, chat = string.match(meta, '^(%d+):(%d+):(%d*):(%d*):(%d+):(%x*)$')
  if not seq then damaged('a row cannot be read') end
  return {id = id, meta = meta, seq = seq, version = version, due = due, done = done, createdAt = createdAt, chat = chat}
end

local function find(id)
  local meta = redis.call('HGET', rows, 'm' .. id)
  return meta and parse(id, meta)
end

-- A reader's answer is the time, whether there is more, then each row's id, meta and value.
local answer = {integer(now), ''}

local function emit(row)
  local value = redis.call('HGET', rows, 'v' .. row.id) or damaged('a row has no value')
  local n = #answer
  answer[n + 1], answer[n + 2], answer[n + 3] = row.id, row.meta, value
  return #value
end

-- The bounds of the index's members that start with prefix and go on with a digit.
local function within(prefix) return '[' .. prefix, '(' .. prefix .. ':' end

