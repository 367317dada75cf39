-- Stores a value in each key that still holds its token, for ARGV[1] ms. ARGV[2] is the channel on which to name the
-- keys that have waiters, and a token and a value for each key follow.
for i, held in ipairs(redis.call('MGET', unpack(KEYS))) do
  local token = ARGV[2 * i + 1]
  local waited = held ~= token and held == token .. 'W'
  if held == token or waited then
    redis.call('SET', KEYS[i], ARGV[2 * i + 2], 'PX', ARGV[1])
  end
  if waited then redis.call('PUBLISH', ARGV[2], KEYS[i]) end
end
return 0
