
-- Runs step on each key with that key's share of ARGV. A key that fails leaves the others alone.
local arity = #ARGV / #KEYS
local replies = {}
for i = 1, #KEYS do
  local at = (i - 1) * arity
  local ok, reply = pcall(step, KEYS[i], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4])
  if not ok and type(reply) ~= 'table' then
    reply = { err = tostring(reply) }
  end
  replies[i] = reply
end
return replies
