-- Breaks a member's chain of beats, so that its next one tells it to drop what it holds. Returns
-- how many milliseconds ago its trust can last have been renewed, or 0 if that is unknown.
--
-- The first writer to do so assumes a renewal as late as its own message, sent `ms` ago: after a
-- failover this roster may lack beats that went to the old primary.
local LIFE = 86400000

local function step(key, field, ms)
  local at, beat = string.match(redis.call('HGET', key, field) or '', '^(%d+) (.*)$')
  local clock, left = tonumber(redis.call('HGET', key, 'clock') or ''), redis.call('PTTL', key)
  if not at or not clock or left <= 0 then return 0 end
  local now = clock + LIFE - left
  at = tonumber(at)
  if beat ~= 'revoked' then
    at = math.max(at, now - tonumber(ms))
    redis.call('PEXPIRE', key, left) -- a write that a full Redis takes, and then allows the next
    redis.call('HSET', key, field, string.format('%.0f', at) .. ' revoked')
  end
  return now - at
end
