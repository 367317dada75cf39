-- Stores ARGV[i + 2] in each key that still holds the mutex ARGV[1], for ARGV[2] ms. Returns how many did.
local stored = 0
for i, holder in ipairs(redis.call('MGET', unpack(KEYS))) do
  if holder == ARGV[1] then
    redis.call('SET', KEYS[i], ARGV[i + 2], 'PX', ARGV[2])
    stored = stored + 1
  end
end
return stored
