-- Arguments: the length of the pause.
local fullAt, pausedUntil = level(KEYS[1])
store(KEYS[1], fullAt, math.max(pausedUntil, now + tonumber(nextArg())))
return {}
