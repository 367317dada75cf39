-- Takes or renews the lease for ARGV[2] milliseconds, or with 0 gives it up. ARGV[1] is the caller's token.
-- Returns the holder's token.
local holder = redis.call('GET', KEYS[1])
if holder == ARGV[1] then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
elseif not holder and ARGV[2] ~= '0' then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return ARGV[1]
end
return holder or ''
