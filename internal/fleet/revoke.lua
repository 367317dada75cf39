-- Breaks a member's chain of beats, so that its next one tells it to drop what it holds. Returns
-- how many milliseconds ago it last renewed its trust, or 0 if that is unknown.
local LIFE = 86400000

local function step(key, field)
  local at = string.match(redis.call('HGET', key, field) or '', '^(%d+) ')
  local clock, left = tonumber(redis.call('HGET', key, 'clock') or ''), redis.call('PTTL', key)
  if not at or not clock or left <= 0 then return 0 end
  redis.call('PEXPIRE', key, left) -- a write that a full Redis takes, and then allows the next
  redis.call('HSET', key, field, at .. ' revoked')
  return clock + LIFE - left - tonumber(at)
end
