-- Ends a lease that still stands by replacing the key with `value`, or deleting it if that is empty.
-- Returns 0 for a revoked lease; otherwise 1, plus 2 if others wait, plus 4 if Redis took no value.
local function step(key, owner, value, ms)
  local header = redis.pcall('GETRANGE', key, 0, 18)
  if type(header) ~= 'string' or string.sub(header, 1, 12) ~= owner then return 0 end
  local outcome = string.sub(header, 19) == 'W' and 3 or 1
  if value == '' then
    redis.call('DEL', key)
    return outcome
  end
  local reply
  if ms == '0' then
    reply = redis.pcall('SET', key, value)
  else
    reply = redis.pcall('SET', key, value, 'PX', ms)
  end
  if type(reply) == 'table' and reply.err then
    redis.call('DEL', key)
    return outcome + 4
  end
  return outcome
end
