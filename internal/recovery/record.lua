-- What all scripts on a node's record share. docs/design.md lists its fields.
--
-- Time is the record's own, in milliseconds, read off its TTL. That needs neither TIME, which some
-- services refuse in scripts, nor agreement between clocks.
local LIFE = 2592000000

local function text(n) return string.format('%.0f', n) end

local function get(key, field)
  local value = redis.pcall('HGET', key, field)
  return type(value) == 'string' and tonumber(value) or 0
end

local function set(key, field, n) redis.call('HSET', key, field, text(n)) end

-- Returns the time. It begins with a write that a full Redis takes, which then allows the rest.
local function tick(key)
  local left = redis.call('PTTL', key)
  local now = math.max(1, get(key, 'clock') + (left > 0 and LIFE - left or 0))
  redis.call('PEXPIRE', key, text(LIFE))
  set(key, 'clock', now)
  if left < 0 then redis.call('PEXPIRE', key, text(LIFE)) end
  return now
end

-- Calls visit(field, name, value) for each field of the form "<kind>:<name>".
local function each(key, kind, visit)
  local fields = redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    local name = string.match(fields[i], '^' .. kind .. ':(.*)$')
    if name then visit(fields[i], name, fields[i + 1]) end
  end
end

local function forget(key, kind)
  each(key, kind, function(field) redis.call('HDEL', key, field) end)
end

-- A client's line: when it last beat, its mark, and the number of its join.
local function parse(line)
  local at, mark, join = string.match(line or '', '^(%d+) (%d+) (%d+)$')
  return tonumber(at), mark, tonumber(join)
end

