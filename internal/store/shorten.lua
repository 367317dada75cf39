-- Makes a generation end in `ms`, if it is still `value` and nobody has extended it beyond `initial`.
local function step(key, value, ms, initial)
  if redis.pcall('GET', key) ~= value then return 0 end
  local left = redis.call('PTTL', key)
  if left <= tonumber(ms) or left > tonumber(initial) then return 0 end
  return redis.call('PEXPIRE', key, ms)
end
