-- Returns a generation, creating it from `random` if there is none. A generation is 8 random bytes
-- and a hold of 6; a hold by itself is a tombstone, which the new generation inherits.
local function step(key, random, ms)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'string' then value = '' end
  if #value == 14 then return value end
  value = random .. (#value == 6 and value or string.rep('\0', 6))
  redis.call('SET', key, value, 'PX', ms)
  return value
end
