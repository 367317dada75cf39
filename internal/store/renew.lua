-- Extends a lease that still stands.
local function step(key, owner, deadline, ms)
  if redis.pcall('GETRANGE', key, 0, 11) ~= owner then return 0 end
  local left = redis.call('PTTL', key)
  if left >= 0 and left < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
  redis.call('SETRANGE', key, 12, deadline)
  return 1
end
