-- Arguments: the row's id.
local row = find(nextArg())
if row then emit(row) end
return answer
