-- Returns the record. Unless `action` is "read", or the record's term is no longer `expected`, it first
-- starts a term on `server`. `terms` is "<new term> <last void>".
--   adopt    the data is taken as it is, and so is the last void that the client knows of;
--   recover  it is kept if every listed client confirms before the deadline;
--   void     every cache must delete its generations.
local WINDOW = 850

local function begin(key, now, action, server, term)
  local waiting = 0
  forget(key, 'wait')
  forget(key, 'found')
  if action == 'recover' then
    each(key, 'client', function(_, id, line)
      local _, mark = parse(line)
      redis.call('HSET', key, 'wait:' .. id, mark or '0')
      waiting = waiting + 1
    end)
    if waiting == 0 then action = 'void' end -- nobody can say what was lost
  end
  if action == 'void' then
    forget(key, 'cache')
    set(key, 'voided', term)
  end
  set(key, 'from', action == 'adopt' and 0 or get(key, 'term'))
  set(key, 'term', term)
  set(key, 'began', now)
  set(key, 'deadline', waiting > 0 and now + WINDOW or 0)
  set(key, 'waiting', waiting)
  set(key, 'inherited', get(key, 'joins'))
  set(key, 'lost', 0)
  set(key, 'found', 0)
  redis.call('HSET', key, 'server', server)
end

local function step(key, action, expected, server, terms)
  local term, voided = string.match(terms, '^(%d+) (%d+)$')
  local current = get(key, 'term')
  local starts = action ~= 'read' and current == tonumber(expected)
  if current == 0 then
    redis.call('DEL', key)
    if not starts then return {} end
  end
  local now = tick(key)
  if starts then begin(key, now, action, server, tonumber(term)) end
  if starts and action == 'adopt' and tonumber(voided) > get(key, 'voided') then set(key, 'voided', tonumber(voided)) end
  return redis.call('HGETALL', key)
end
