-- Appends hashes to the log, if there is one. A log that cannot take them is deleted, which opens
-- the filter. The log is an 8-byte id, the position of its first hash in 16 digits, and the hashes.
local HEADER, LIMIT = 24, 4194304

local function step(key, hashes)
  local size = redis.pcall('STRLEN', key)
  if size == 0 then return 0 end
  local base = type(size) == 'number' and size >= HEADER and tonumber(redis.call('GETRANGE', key, 8, 23))
  if not base or type(redis.pcall('APPEND', key, hashes)) ~= 'number' then
    redis.call('DEL', key)
    return 0
  end
  if size > LIMIT then
    local cut = LIMIT / 2
    local header = redis.call('GETRANGE', key, 0, 7) .. string.format('%016.0f', base + cut)
    redis.call('SET', key, header .. redis.call('GETRANGE', key, HEADER + cut, -1), 'KEEPTTL')
  end
  return 1
end
