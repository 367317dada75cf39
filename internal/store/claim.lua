-- Takes the lease on a key that is still as the caller saw it. With `keep` the records stay.
-- Returns 0 if the key has changed, 1 if the lease is taken, 2 if that also repaired the key.
local function step(key, revision, header, ms, keep)
  local current = redis.pcall('GETRANGE', key, 0, 17)
  local foreign = type(current) ~= 'string'
  if foreign then current = '' end
  if current ~= revision then return 0 end
  if keep == '1' then
    redis.call('SETRANGE', key, 0, header)
    local left = redis.call('PTTL', key)
    if left >= 0 and left < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
    return 1
  end
  if current == '' and redis.call('EXISTS', key) == 1 then foreign = true end
  redis.call('SET', key, header, 'PX', ms)
  return foreign and 2 or 1
end
