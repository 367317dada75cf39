-- Asks for a message when a lease ends. Returns 0 if it has ended already.
local function step(key, owner)
  if redis.pcall('GETRANGE', key, 0, 11) ~= owner then return 0 end
  redis.call('SETRANGE', key, 18, 'W')
  return 1
end
