-- Marks the mutex ARGV[1] as waited for, and returns 1 if it still stands.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('APPEND', KEYS[1], 'W')
return 1
