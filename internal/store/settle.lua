-- Ends a lease that still stands by replacing the key with `value`, or deleting it if that is empty.
-- `wake`, unless empty, is a message of 26 bytes and then the channel on which to tell any waiters.
-- Returns 0 for a revoked lease; otherwise 1, plus 2 if waiters have yet to be told, plus 4 if Redis
-- took no value.
local function step(key, owner, value, ms, wake)
  local header = redis.pcall('GETRANGE', key, 0, 18)
  if type(header) ~= 'string' or string.sub(header, 1, 12) ~= owner then return 0 end
  local outcome = 1
  if string.byte(header, 19) == 87 then -- 'W'
    -- Some services refuse PUBLISH in a script.
    local told = wake ~= '' and redis.pcall('PUBLISH', string.sub(wake, 27), string.sub(wake, 1, 26))
    if type(told) ~= 'number' then outcome = 3 end
  end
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
