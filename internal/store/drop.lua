-- Deletes a key, which revokes its lease, and leaves the tombstone if there is one. The delete comes
-- first because it works on a full Redis. Returns 1 if others were waiting for the lease.
local function step(key, tombstone, ms)
  local waiters = redis.pcall('GETRANGE', key, 18, 18)
  redis.call('DEL', key)
  if tombstone then redis.call('SET', key, tombstone, 'PX', ms) end
  return waiters == 'W' and 1 or 0
end
