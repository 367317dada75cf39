-- Replaces the checkpoint ARGV[1] with ARGV[2], for ARGV[3] milliseconds. With no arguments it only reads.
-- Returns the checkpoint that is then stored, or ''.
local stored = redis.call('GET', KEYS[1]) or ''
if stored ~= ARGV[1] then
  return stored
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return ARGV[2]
