-- Renews a client's line. `mark` is the time on its own clock: a copy of the data that has this line
-- has every invalidation that the client finished before then. `known` is how many joins it has heard of.
--
-- A client is witnessed once an older one, witnessed itself, has heard of its join. The oldest needs no witness.
local LAPSE = 1000

-- Removes the lines of clients that have gone silent, and returns the oldest join of the rest.
local function sweep(key, now)
  local oldest = math.huge
  each(key, 'client', function(field, _, line)
    local at, _, join = parse(line)
    if at and now - at < LAPSE then
      oldest = math.min(oldest, join)
    else
      redis.call('HDEL', key, field)
    end
  end)
  set(key, 'swept', now)
  return oldest
end

local function step(key, term, id, mark, known)
  if get(key, 'term') ~= tonumber(term) then return {} end
  local now, joins, witnessed = tick(key), get(key, 'joins'), get(key, 'witnessed')
  local _, last, join = parse(redis.call('HGET', key, 'client:' .. id))
  if not join then
    joins = joins + 1
    join = joins
    set(key, 'joins', joins)
  end
  last = tonumber(last or '-1')
  mark = math.max(last, tonumber(mark)) -- a beat that timed out may arrive late
  redis.call('HSET', key, 'client:' .. id, text(now) .. ' ' .. text(mark) .. ' ' .. text(join))

  local before = witnessed
  if join > witnessed or now - get(key, 'swept') >= LAPSE / 4 then
    if sweep(key, now) == join then witnessed = math.max(witnessed, join) end
  end
  if join <= witnessed then witnessed = math.max(witnessed, math.min(joins, tonumber(known))) end
  if witnessed ~= before then set(key, 'witnessed', witnessed) end

  local deadline = get(key, 'deadline')
  return { last, join, joins, witnessed, get(key, 'revision'), deadline > 0 and math.max(0, deadline - now) or -1 }
end
