-- Draws `count` from a counter that starts again every `ms`. Returns its total and its time left.
local function step(key, count, ms)
  local total = redis.pcall('INCRBY', key, count)
  local left = redis.call('PTTL', key)
  if type(total) ~= 'number' or left < 0 then
    redis.call('SET', key, count, 'PX', ms)
    total, left = tonumber(count), tonumber(ms)
  end
  return { total, left }
end
