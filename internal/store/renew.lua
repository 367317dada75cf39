-- Extends a lease that still stands.
local function step(key, claim, deadline, ms)
  if redis.pcall('GETRANGE', key, 0, 11) ~= string.sub(claim, 1, 12) then return 0 end
  local left = redis.call('PTTL', key)
  if left >= 0 and left < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
  redis.call('SETRANGE', key, 12, deadline)
  return 1
end
