-- A bucket is a hash of two times: when it will be full, and when its pause ends. It
-- expires once both have passed.
local function level(key)
  local stored = redis.call('HMGET', key, 'fullAt', 'pausedUntil')
  return math.max(tonumber(stored[1]) or now, now), math.max(tonumber(stored[2]) or now, now)
end

local function store(key, fullAt, pausedUntil)
  redis.call('HSET', key, 'fullAt', integer(fullAt), 'pausedUntil', integer(pausedUntil))
  redis.call('PEXPIRE', key, integer((math.max(fullAt, pausedUntil) - now) / 1000 + 2))
end

