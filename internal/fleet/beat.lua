-- Renews one participant's line in the roster: "<time> <beat>". Returns 1 if the line was alive
-- and held the previous beat, which means that no writer has gone on without this participant.
--
-- Time is the roster's own: the milliseconds it has existed, read off its TTL. That needs neither
-- TIME, which some services refuse in scripts, nor agreement between clocks.
local LIFE, TRUST, FORGET = 86400000, 1000, 60000

local function step(key, field, previous, beat)
  local left = redis.call('PTTL', key)
  local clock = redis.pcall('HGET', key, 'clock')
  local now = 0
  if left >= 0 and type(clock) == 'string' and tonumber(clock) then
    now = tonumber(clock) + LIFE - left
    redis.call('PEXPIRE', key, LIFE) -- a write that a full Redis takes, and then allows the rest
  else
    redis.call('DEL', key)
  end
  local at, last = string.match(redis.call('HGET', key, field) or '', '^(%d+) (.*)$')
  if not at then
    local lines = redis.call('HGETALL', key)
    for i = 1, #lines, 2 do
      local seen = tonumber(string.match(lines[i + 1], '^(%d+) ') or '')
      if seen and now - seen > FORGET then redis.call('HDEL', key, lines[i]) end
    end
  end
  local time = string.format('%.0f', now)
  redis.call('HSET', key, 'clock', time, field, time .. ' ' .. beat)
  redis.call('PEXPIRE', key, LIFE)
  return (at and last == previous and now - tonumber(at) < TRUST) and 1 or 0
end
