-- Arguments: each bucket's interval and burst. The answer is each one's wait, or empty.
local waits, taken, blocked = {}, {}, false
for i, key in ipairs(KEYS) do
  local interval, burst = tonumber(nextArg()), tonumber(nextArg())
  local fullAt, ready = level(key)
  if interval > 0 then
    ready = math.max(ready, fullAt - (burst - 1) * interval)
    taken[#taken + 1] = {key, fullAt + interval, now}
  end
  waits[i], blocked = integer(ready - now), blocked or ready > now
end
if blocked then return waits end
for _, bucket in ipairs(taken) do store(unpack(bucket)) end
return {}
