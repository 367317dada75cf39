-- Returns the roster's fields and values, and then its TTL. Anything else under the key is no roster.
local function step(key)
  local lines = redis.pcall('HGETALL', key)
  if not lines or lines.err then lines = {} end
  lines[#lines + 1] = redis.call('PTTL', key)
  return lines
end
