-- Arguments: an index's prefix; how many digits stand between it and the id; the
-- member to start after and the digits to end before; the latest due time. The last
-- three may be empty.
local prefix, digits, after, before, dueBy = nextArg(), tonumber(nextArg()), nextArg(), nextArg(), nextArg()
local PAGE, PAGE_BYTES, SCAN = 64, 4 * 1024 * 1024, 512

local from, to = within(prefix)
if after ~= '' then from = '(' .. prefix .. after end
if before ~= '' then to = '(' .. prefix .. before end

-- When few rows are due, the due index finds them without passing all those that are
-- scheduled for later. When many are, the open index soon fills a page.
local members, more
if prefix == 'o' and dueBy ~= '' and redis.call('ZLEXCOUNT', index, '[u', '(u' .. dueBy .. ':') <= SCAN then
  -- Lua compares by locale, so only digits are compared.
  local last = string.sub(after, 1, digits)
  members = {}
  for _, member in ipairs(redis.call('ZRANGEBYLEX', index, '[u', '(u' .. dueBy .. ':')) do
    if string.sub(member, 22, 21 + digits) > last then members[#members + 1] = 'o' .. string.sub(member, 22) end
  end
  table.sort(members, function(a, b) return string.sub(a, 2, 1 + digits) < string.sub(b, 2, 1 + digits) end)
else
  local limit = dueBy == '' and PAGE or SCAN
  members = redis.call('ZRANGEBYLEX', index, from, to, 'LIMIT', 0, limit)
  more = #members == limit
end

local count, bytes = 0, 0
for i, member in ipairs(members) do
  local row = find(string.sub(member, #prefix + digits + 1)) or damaged('the index names a row that is gone')
  -- The last row of a scan is given even if it is not due: the next page starts from it.
  if dueBy == '' or row.due <= dueBy or (more and i == #members) then
    count, bytes = count + 1, bytes + emit(row)
    if (count == PAGE or bytes >= PAGE_BYTES) and i < #members then
      more = true
      break
    end
  end
end
if more then answer[2] = 'more' end
return answer
