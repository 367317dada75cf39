-- Takes a client's report after a change of server: "<outcome> <its own join> <joins it had heard of>".
-- The outcome is "failed", "repeated", or "nothing" if it had no invalidation to repeat. Returns 0 if
-- the term is over.
--
-- The data is kept once all listed clients have reported, and so have as many of those whose joins the
-- new server lacks as anyone has heard of. A deadline that has passed makes the next reader void it.
local function step(key, term, id, report)
  if get(key, 'term') ~= tonumber(term) then return 0 end
  local now, deadline = tick(key), get(key, 'deadline')
  local outcome, join, known = string.match(report, '^(%a+) (%d+) (%d+)$')
  if outcome == 'failed' or deadline > 0 and deadline <= now then
    set(key, 'deadline', now)
    return 1
  end
  if outcome == 'repeated' then set(key, 'revision', get(key, 'revision') + 1) end
  if get(key, 'voided') == tonumber(term) then return 1 end

  local inherited = get(key, 'inherited')
  set(key, 'waiting', get(key, 'waiting') - redis.call('HDEL', key, 'wait:' .. id))
  set(key, 'lost', math.max(get(key, 'lost'), tonumber(known) - inherited))
  if tonumber(join) > inherited then
    set(key, 'found', get(key, 'found') + redis.call('HSET', key, 'found:' .. id, ''))
  end
  if get(key, 'waiting') == 0 and get(key, 'lost') <= get(key, 'found') then
    set(key, 'deadline', 0)
  elseif deadline == 0 then
    set(key, 'deadline', now)
  end
  return 1
end
