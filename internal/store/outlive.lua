-- Makes a key last at least `ms`, or for ever if that is 0.
local function step(key, ms)
  if ms == '0' then return redis.call('PERSIST', key) end
  local left = redis.call('PTTL', key)
  if left >= 0 and left < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
  return 0
end
