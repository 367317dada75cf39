-- Ends each lease that still stands by replacing its key with `value`, or deleting it if that is empty.
-- `wake`, unless empty, is a message of 26 bytes and then the channel on which to tell any waiters.
-- Gives 0 for a revoked lease; otherwise 1, plus 2 if waiters have yet to be told, plus 4 if Redis
-- took no value.
--
-- Every miss comes here, so one MGET serves all keys, where other scripts have a step for each.
local try, sub, byte = redis.pcall, string.sub, string.byte

local function settle(key, held, claim, value, ms, wake)
  local outcome = 1
  if held ~= claim then -- it is renewed, waited for, beside records, or gone
    if not held or sub(held, 1, 12) ~= sub(claim, 1, 12) then return 0 end
    if byte(held, 19) == 87 then -- 'W'
      -- Some services refuse PUBLISH in a script.
      local told = wake ~= '' and try('PUBLISH', sub(wake, 27), sub(wake, 1, 26))
      if type(told) ~= 'number' then outcome = 3 end
    end
  end
  if value == '' then
    redis.call('DEL', key)
    return outcome
  end
  local reply
  if ms == '0' then
    reply = try('SET', key, value)
  else
    reply = try('SET', key, value, 'PX', ms)
  end
  if reply and reply.err then
    redis.call('DEL', key)
    return outcome + 4
  end
  return outcome
end

local keys, args = KEYS, ARGV
local replies = redis.call('MGET', unpack(keys))
for i = 1, #keys do
  local at = 4 * i
  replies[i] = settle(keys[i], replies[i], args[at - 3], args[at - 2], args[at - 1], args[at])
end
return replies
