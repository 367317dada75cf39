-- Returns the log's id, its first and last positions, and up to PIECE bytes of it from `from` on
-- (none if that is negative). With `id` it first starts a log if there is none.
local HEADER, PIECE = 24, 262144

local function step(key, from, ms, id)
  local size = redis.pcall('STRLEN', key)
  local whole = type(size) == 'number' and size >= HEADER and size % 8 == 0
  local base = whole and tonumber(redis.call('GETRANGE', key, 8, 23))
  if not base then
    if id == '' then return {} end
    redis.call('SET', key, id .. '0000000000000000', 'PX', ms)
    size, base = HEADER, 0
  end
  if redis.call('PTTL', key) < tonumber(ms) / 2 then redis.call('PEXPIRE', key, ms) end
  local hashes = ''
  if tonumber(from) >= base then
    local start = HEADER + tonumber(from) - base
    hashes = redis.call('GETRANGE', key, start, start + PIECE - 1)
  end
  return { redis.call('GETRANGE', key, 0, 7), hashes, base, base + size - HEADER }
end
